package ceph

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/volume"
)

// SplitList splits at the separators that Ceph allows in a list.
func SplitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

// ParseMonitors reads a list of monitors, separated by commas, semicolons or
// spaces. It splits a group such as [v2:HOST:3300,v1:HOST:6789] into its addresses.
func ParseMonitors(list string) ([]string, error) {
	var monitors []string
	for _, entry := range SplitList(list) {
		text := entry
		if strings.HasPrefix(text, "[v") {
			text = text[1:]
		}
		if strings.Count(text, "]") > strings.Count(text, "[") {
			text = strings.TrimSuffix(text, "]")
		}
		if _, ok := parseMonitor(text); !ok {
			return nil, volume.Errorf(volume.ErrInvalid, "%q is not a monitor's address: use HOST or HOST:PORT, with an IPv6 address in brackets", entry)
		}
		monitors = append(monitors, text)
	}
	return monitors, nil
}

// monitor is a monitor's address. Its protocol, such as "v2:", and its port may be empty.
type monitor struct{ protocol, host, port string }

var monitorPattern = regexp.MustCompile(`^(v[12]:)?([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d+))?(?:/0)?$`)

func parseMonitor(text string) (monitor, bool) {
	match := monitorPattern.FindStringSubmatch(text)
	if match == nil {
		return monitor{}, false
	}
	m := monitor{match[1], strings.Trim(match[2], "[]"), match[3]}
	number, err := strconv.ParseUint(m.port, 10, 16)
	return m, m.port == "" || err == nil && number != 0
}

// String is the address as librados takes it.
func (m monitor) String() string {
	return m.protocol + strings.TrimSuffix(net.JoinHostPort(m.host, m.port), ":")
}

// resolve returns the monitor at each of its host's addresses.
func (m monitor) resolve(ctx context.Context, lookUp lookUpFunc) []monitor {
	addresses, _ := lookUp(ctx, "ip", m.host) // a name that does not resolve is one monitor down
	var resolved []monitor
	for _, address := range addresses {
		resolved = append(resolved, monitor{m.protocol, address.Unmap().String(), m.port})
	}
	return resolved
}

// endpoints returns the TCP addresses where the monitor may listen.
func (m monitor) endpoints() []string {
	if m.port == "" {
		return []string{net.JoinHostPort(m.host, "3300"), net.JoinHostPort(m.host, "6789")}
	}
	return []string{net.JoinHostPort(m.host, m.port)}
}

// lookUpFunc is [net.Resolver.LookupNetIP].
type lookUpFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// lateNames is how long a name has left to resolve once some monitor has
// answered. That one may be out of the quorum, so the others are wanted too.
const lateNames = 250 * time.Millisecond

// reach returns the monitors' numeric addresses, once one of them has answered.
// Left to itself, librados gives up on the whole list if one name does not
// resolve, and keeps trying, without saying why, if no monitor answers.
func reach(monitors []string, timeout time.Duration, lookUp lookUpFunc) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	probing, endProbes := context.WithCancel(ctx)
	defer endProbes()
	var (
		all      sync.WaitGroup
		resolved = make([][]monitor, len(monitors))
		answered bool
	)
	answer := sync.OnceFunc(func() {
		answered = true
		endProbes()
		clock.RealClock{}.AfterFunc(lateNames, cancel)
	})
	for i, text := range monitors {
		all.Go(func() {
			m, _ := parseMonitor(text)
			resolved[i] = m.resolve(ctx, lookUp)
			for _, at := range resolved[i] {
				for _, endpoint := range at.endpoints() {
					all.Go(func() {
						if greets(probing, endpoint) {
							answer()
						}
					})
				}
			}
		})
	}
	all.Wait()
	if !answered {
		return nil, noAnswer(monitors, resolved)
	}
	var addresses []string
	for _, m := range slices.Concat(resolved...) {
		// Ceph's monitor map takes each address once.
		if !slices.Contains(addresses, m.String()) {
			addresses = append(addresses, m.String())
		}
	}
	return addresses, nil
}

func noAnswer(monitors []string, resolved [][]monitor) error {
	described := slices.Clone(monitors)
	for i, text := range monitors {
		if len(resolved[i]) == 0 {
			described[i] = fmt.Sprintf("%s (the name does not resolve)", text)
		}
	}
	return volume.Errorf(volume.ErrUnavailable, "no Ceph monitor answers at %s: check the addresses and the network", strings.Join(described, ", "))
}

func greets(ctx context.Context, address string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	banner, _ := io.ReadAll(io.LimitReader(conn, 4))
	return string(banner) == "ceph"
}
