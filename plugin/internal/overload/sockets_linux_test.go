package overload

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
	"github.com/stretchr/testify/require"
)

func listen(t *testing.T, address string) (*net.UDPConn, netip.AddrPort) {
	conn, err := reuseport.ListenPacket("udp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.UDPConn), conn.LocalAddr().(*net.UDPAddr).AddrPort()
}

// send sends packets from as many ports, to the loopback address of the sender's family.
func send(t *testing.T, from netip.Addr, port uint16, count int) {
	to := netip.IPv6Loopback()
	if from.Is4() {
		to = netip.MustParseAddr("127.0.0.1")
	}
	for range count {
		conn, err := net.DialUDP("udp", &net.UDPAddr{IP: from.AsSlice()}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, port)))
		require.NoError(t, err)
		_, err = conn.Write([]byte("packet"))
		require.NoError(t, err)
		conn.Close()
	}
}

func drain(conns ...*net.UDPConn) (count int) {
	for _, conn := range conns {
		for err := error(nil); err == nil; {
			_ = conn.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
			if _, err = conn.Read(make([]byte, 9)); err == nil {
				count++
			}
		}
	}
	return count
}

func TestFilterOnRealSockets(t *testing.T) {
	v4, v6, other := netip.MustParseAddr("127.0.0.7"), netip.IPv6Loopback(), netip.MustParseAddr("127.0.0.8")
	first, address := listen(t, ":0")
	second, _ := listen(t, address.String()) // as with multisocket
	sockets, err := FindSockets(netip.AddrPortFrom(netip.IPv4Unspecified(), address.Port()))
	require.NoError(t, err)

	for _, noisy := range []netip.Addr{v4, v6} {
		pass := map[netip.Addr]float64{noisy: 0.25}
		for i := 0; len(pass) < maxFiltered; i++ {
			pass[netip.AddrFrom4([4]byte{192, 168, 0, byte(i)})] = leastPass
		}
		require.NoError(t, sockets.Filter(pass))
		send(t, noisy, address.Port(), 400)
		require.Equal(t, []netip.Addr{noisy, noisy}, sockets.Waiting())
		read := drain(first, second)
		require.InDelta(t, 100, read, 50)
		all, err := sockets.Dropped()
		require.NoError(t, err)
		require.Equal(t, 400-read, all)

		send(t, other, address.Port(), 50)
		send(t, map[netip.Addr]netip.Addr{v4: v6, v6: v4}[noisy], address.Port(), 50)
		require.Equal(t, 100, drain(first, second))
	}
	require.NoError(t, sockets.Filter(nil))
	send(t, v6, address.Port(), 100)
	require.Equal(t, 100, drain(first, second))
	require.Empty(t, sockets.Waiting())
}

func TestOverflowIsCountedForOneAddress(t *testing.T) {
	conn, address := listen(t, "127.0.0.1:0")
	require.NoError(t, conn.SetReadBuffer(4096))
	_, beside := listen(t, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), address.Port()).String())
	sockets, err := FindSockets(address)
	require.NoError(t, err)
	untouched, err := FindSockets(beside)
	require.NoError(t, err)

	for range 2 {
		send(t, address.Addr(), address.Port(), 100)
		lost := 100 - drain(conn)
		require.Positive(t, lost)
		dropped, err := sockets.Dropped()
		require.NoError(t, err)
		require.Equal(t, lost, dropped)
	}
	all, err := untouched.Dropped()
	require.NoError(t, err)
	require.Zero(t, all)

	conn.Close()
	_, err = FindSockets(address)
	require.ErrorContains(t, err, "no UDP socket", "none is held open")
	_, err = sockets.Dropped()
	require.Error(t, err)
}
