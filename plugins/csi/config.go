package csi

import (
	"cmp"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	defaultTimeout  = 2 * time.Minute
	defaultRetryFor = 30 * time.Second
	// maxSocketPath is the room in a sockaddr_un.
	maxSocketPath = 107
)

// Config is the argument of [New]. Only Endpoint is required.
type Config struct {
	// Name is the plugin's name. It defaults to "csi".
	Name string `yaml:"-"`
	// Endpoint is where the driver listens: unix:///PATH, an absolute path, or
	// tcp://HOST:PORT, which is not encrypted.
	Endpoint string `yaml:"endpoint"`
	// ControllerEndpoint is where the controller service listens, if elsewhere.
	ControllerEndpoint string `yaml:"controllerEndpoint"`
	// NodeOnly ignores a controller service that the driver advertises.
	NodeOnly bool `yaml:"nodeOnly"`
	// Secret names the secret for every purpose that a volume names none for.
	Secret string `yaml:"secret"`
	// FS is the filesystem of a new, empty volume that names none. By default the
	// driver chooses, unless it is one that is known to choose badly.
	FS string `yaml:"fs"`
	// CreateTarget makes the target path before publishing, for a driver that
	// expects it to exist.
	CreateTarget bool `yaml:"createTarget"`
	// PodInfo sends the claim's workload and labels with NodePublishVolume, as a
	// kubelet does for podInfoOnMount. A volume then serves one workload at a time.
	PodInfo bool `yaml:"podInfo"`
	// PathRoot is a directory to keep every staging and target path in, for a
	// driver that cannot see Berth's root.
	PathRoot string `yaml:"pathRoot"`
	// DriverPathRoot is the driver's name for PathRoot, if it has another.
	DriverPathRoot string `yaml:"driverPathRoot"`
	// Timeout limits each attempt at a call. It defaults to two minutes.
	Timeout time.Duration `yaml:"timeout"`
	// RetryFor limits how long a call is repeated after its first failure. It
	// defaults to 30 seconds.
	RetryFor time.Duration `yaml:"retryFor"`
}

func (c Config) withDefaults() Config {
	c.Name = cmp.Or(c.Name, "csi")
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.RetryFor = cmp.Or(c.RetryFor, defaultRetryFor)
	return c
}

func (c Config) check() error {
	var problem string
	switch {
	case c.NodeOnly && c.ControllerEndpoint != "":
		problem = "nodeOnly and controllerEndpoint contradict each other: remove one"
	case c.DriverPathRoot != "" && c.PathRoot == "":
		problem = "driverPathRoot needs pathRoot, the same directory as this node sees it"
	case c.PathRoot != "" && !filepath.IsAbs(c.PathRoot), c.DriverPathRoot != "" && !filepath.IsAbs(c.DriverPathRoot):
		problem = "pathRoot and driverPathRoot must be absolute paths"
	case c.Timeout < time.Millisecond || c.RetryFor < time.Millisecond:
		problem = "timeout and retryFor must be at least 1ms: give a duration such as 30s"
	default:
		return nil
	}
	return volume.Errorf(volume.ErrInvalid, "%s", problem)
}

// endpoint is an address as [net.Dial] takes it.
type endpoint struct{ network, address string }

func (e endpoint) String() string { return e.network + "://" + e.address }

// parseEndpoint reads the value of the configuration key of the given name.
func parseEndpoint(key, text string) (endpoint, error) {
	scheme, rest, found := strings.Cut(text, ":")
	if rest = strings.TrimPrefix(rest, "//"); !found || filepath.IsAbs(text) {
		scheme, rest = "unix", text
	}
	switch {
	case strings.ContainsRune(rest, 0):
	case strings.EqualFold(scheme, "unix") && filepath.IsAbs(rest):
		if rest = filepath.Clean(rest); len(rest) > maxSocketPath {
			return endpoint{}, volume.Errorf(volume.ErrInvalid, "%s %q is too long for a socket: use a path of at most %d bytes", key, text, maxSocketPath)
		}
		return endpoint{"unix", rest}, nil
	case strings.EqualFold(scheme, "tcp"):
		if host, port, err := net.SplitHostPort(rest); err == nil && host != "" && port != "" && !strings.Contains(rest, "/") {
			return endpoint{"tcp", rest}, nil
		}
	}
	return endpoint{}, volume.Errorf(volume.ErrInvalid, "%s %q is not a CSI driver's address: give unix:///PATH or tcp://HOST:PORT", key, text)
}
