package agent

import (
	"net"
	"path/filepath"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Serve is the configuration key "serve": where the agent listens, besides the
// socket in its root.
type Serve struct {
	// Group, a name or a number, may use the root's socket as root does.
	Group string `yaml:"group"`
	// Docker is the path of a socket for Docker's volume plugin protocol.
	Docker string `yaml:"docker"`
	// CSI is the path of a socket on which the agent is a CSI driver.
	CSI string `yaml:"csi"`
	TCP TCP    `yaml:"tcp"`
}

// TCP offers the API to other machines. The zero value is off. Every field but
// Address is the path of a file.
type TCP struct {
	Address string `yaml:"address"`
	Cert    string `yaml:"cert"`
	Key     string `yaml:"key"`
	// A client needs the token or a certificate signed by ClientCA, or both if
	// both are set.
	TokenFile string `yaml:"tokenFile"`
	ClientCA  string `yaml:"clientCA"`
}

// Check refuses what cannot work, and a TCP listener that would be open to
// anyone. It reads no file.
func (s Serve) Check() error {
	// Docker looks only for that ending, and "false" must not become a socket.
	if s.Docker != "" && (!filepath.IsAbs(s.Docker) || filepath.Ext(s.Docker) != ".sock") {
		return volume.Errorf(volume.ErrInvalid, "serve.docker must be a path that ends in .sock, such as /run/docker/plugins/berth.sock: leave it out for none")
	}
	if s.CSI != "" && (!filepath.IsAbs(s.CSI) || filepath.Ext(s.CSI) != ".sock" || strings.Contains(s.CSI, "unix:")) {
		return volume.Errorf(volume.ErrInvalid, "serve.csi must be a path that ends in .sock, with no unix://, such as /run/berth/csi.sock: leave it out for none")
	}
	tcp := s.TCP
	if tcp == (TCP{}) {
		return nil
	}
	if _, _, err := net.SplitHostPort(tcp.Address); err != nil {
		return volume.Errorf(volume.ErrInvalid, "serve.tcp.address %q is not HOST:PORT, such as 10.0.0.7:7460", tcp.Address)
	}
	if tcp.Cert == "" || tcp.Key == "" {
		return volume.Errorf(volume.ErrInvalid, "serve.tcp needs TLS: set cert and key to PEM files")
	}
	if tcp.TokenFile == "" && tcp.ClientCA == "" {
		return volume.Errorf(volume.ErrInvalid, "serve.tcp would let anyone in: set tokenFile, clientCA or both")
	}
	return nil
}
