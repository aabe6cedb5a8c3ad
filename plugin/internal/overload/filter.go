package overload

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
)

const (
	// maxFiltered clients make a program that fits twice, as it must while it is replaced, in the 20 KiB that older kernels allow.
	maxFiltered = 256
	// ipHeader is Linux's SKF_NET_OFF. The offsets from 0 are in the UDP header.
	ipHeader = 1<<32 - 0x100000
	// mixer folds an IPv6 address into a key. It is Knuth's multiplier.
	mixer = 2654435761
)

// keyOf returns what the filter computes from a packet of that sender.
func keyOf(client netip.Addr) (key uint32) {
	if client.Is4() {
		return binary.BigEndian.Uint32(client.AsSlice())
	}
	for word := range slices.Chunk(client.AsSlice(), 4) {
		key = (key + binary.BigEndian.Uint32(word)) * mixer
	}
	return key >> 1
}

// program returns a classic BPF filter that lets in a share of each of these clients' packets, at random, and all of everyone else's.
func program(pass map[netip.Addr]float64) []bpf.Instruction {
	var keyOf6 []bpf.Instruction
	for word := range uint32(4) {
		keyOf6 = append(keyOf6, bpf.LoadAbsolute{Off: ipHeader + 8 + 4*word, Size: 4},
			bpf.ALUOpX{Op: bpf.ALUOpAdd}, bpf.ALUOpConstant{Op: bpf.ALUOpMul, Val: mixer}, bpf.TAX{})
	}
	keyOf6 = append(keyOf6, bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 1}, bpf.Jump{Skip: 1})
	code := slices.Concat([]bpf.Instruction{
		bpf.LoadConstant{Dst: bpf.RegX},
		bpf.LoadAbsolute{Off: ipHeader, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: 4, SkipTrue: uint8(len(keyOf6))},
	}, keyOf6, []bpf.Instruction{bpf.LoadAbsolute{Off: ipHeader + 12, Size: 4}})

	left := uint32(len(pass))
	for client, share := range pass {
		left--
		code = append(code, bpf.JumpIf{Cond: bpf.JumpEqual, Val: keyOf(client), SkipFalse: 2},
			bpf.LoadConstant{Dst: bpf.RegX, Val: uint32(share * math.MaxUint32)}, bpf.Jump{Skip: 3*left + 1})
	}
	accept, drop := bpf.RetConstant{Val: math.MaxUint32}, bpf.RetConstant{}
	return append(code, accept,
		bpf.LoadExtension{Num: bpf.ExtRand}, bpf.JumpIfX{Cond: bpf.JumpGreaterThan, SkipTrue: 1}, accept, drop)
}
