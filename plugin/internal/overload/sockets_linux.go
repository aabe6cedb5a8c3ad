package overload

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// udpSockets are found among the process's descriptors, since CoreDNS shows no plugin its own. It keeps
// none open: with SO_REUSEPORT, a socket that CoreDNS has closed would go on taking its share of the queries.
type udpSockets struct {
	address netip.AddrPort
	fds     map[uint64]int // by inode, since a reload can give several servers one socket
	drops   uint32         // as last read
}

// FindSockets returns those that listen on an address. One that is unspecified stands for all of both families.
func FindSockets(address netip.AddrPort) (Sockets, error) {
	s := &udpSockets{address: address}
	if err := s.find(); err != nil {
		return nil, err
	} else if len(s.fds) == 0 {
		return nil, fmt.Errorf("no UDP socket was found on %s", address)
	}
	_, err := s.Dropped()
	return s, err
}

func (s *udpSockets) find() error {
	fds, err := os.ReadDir("/proc/self/fd")
	s.fds = map[uint64]int{}
	for _, entry := range fds {
		fd, _ := strconv.Atoi(entry.Name())
		_ = withCopy(fd, func(held int, inode uint64) error { // most are something else, and some have been closed
			kind, _ := unix.GetsockoptInt(held, unix.SOL_SOCKET, unix.SO_TYPE)
			name, _ := unix.Getsockname(held)
			local, want := addrPortOf(name), s.address.Addr().WithZone("")
			if kind == unix.SOCK_DGRAM && local.Port() == s.address.Port() && (local.Addr() == want || local.Addr().IsUnspecified() && want.IsUnspecified()) {
				s.fds[inode] = fd
			}
			return nil
		})
	}
	return err
}

// withCopy holds a descriptor's file while it is used, since its owner may close it and its number be given to another.
func withCopy(fd int, use func(fd int, inode uint64) error) error {
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	return use(fd, stat.Ino)
}

func (s *udpSockets) each(use func(fd int) error) (err error) {
	for want, fd := range s.fds {
		err = errors.Join(err, withCopy(fd, func(fd int, inode uint64) error {
			if inode != want {
				return unix.EBADF
			}
			return use(fd)
		}))
	}
	return err
}

func addrPortOf(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}

func (s *udpSockets) Dropped() (dropped int, err error) {
	var drops uint32
	if err := s.each(func(fd int) error {
		// x/sys has no call for this array. Its ninth word, SK_MEMINFO_DROPS, lies where TCPInfo has Lost.
		info, err := unix.GetsockoptTCPInfo(fd, unix.SOL_SOCKET, unix.SO_MEMINFO)
		drops += info.Lost
		return os.NewSyscallError("getsockopt SO_MEMINFO", err)
	}); err != nil {
		return 0, err
	}
	dropped, s.drops = int(drops-s.drops), drops
	return dropped, nil
}

func (s *udpSockets) Waiting() (senders []netip.Addr) {
	_ = s.each(func(fd int) error {
		_, from, err := unix.Recvfrom(fd, nil, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		if err == nil {
			senders = append(senders, addrPortOf(from).Addr())
		}
		return err
	})
	return senders
}

func (s *udpSockets) Filter(pass map[netip.Addr]float64) error {
	if len(pass) == 0 {
		err := s.find() // after a reload the same sockets have other descriptors
		return errors.Join(err, s.each(detach))
	}
	code, err := bpf.Assemble(program(pass))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(code))
	for i, in := range code {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	err = s.each(func(fd int) error {
		return os.NewSyscallError("setsockopt SO_ATTACH_FILTER",
			unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	})
	if errors.Is(err, unix.EBADF) {
		return nil // a reload has closed them
	}
	return err
}

func detach(fd int) error {
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0); !errors.Is(err, unix.ENOENT) {
		return os.NewSyscallError("setsockopt SO_DETACH_FILTER", err)
	}
	return nil
}
