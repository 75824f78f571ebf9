// Package luks is the [volume.Layer] that encrypts a volume, with cryptsetup and
// the kernel's dm-crypt. It makes LUKS2 headers, and also opens LUKS1.
//
// The key is the entry "passphrase" of the volume's secret. It is read for each
// use, and reaches cryptsetup through a descriptor of anonymous memory.
package luks

import (
	"context"
	"os"
	"strconv"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Name is the layer's [volume.LayerSpec.Name].
const Name = "luks"

// Config is the argument of [New]. The zero value suits any passphrase.
type Config struct {
	// PBKDF2Iterations, if set, protects new key slots with that many rounds of
	// PBKDF2, at least 1000, in place of two seconds of Argon2id. That makes a
	// mount quick, and is safe only for a long random key.
	PBKDF2Iterations uint32 `yaml:"pbkdf2Iterations"`
}

// Layer encrypts volumes. It has no state: all of that is in the header and in the kernel.
type Layer struct{ config Config }

var _ interface {
	volume.Layer
	volume.Rekeyer
	volume.NodeChecker
} = (*Layer)(nil)

// New returns the layer. It needs cryptsetup only once a volume uses it.
func New(config Config) *Layer { return &Layer{config} }

// Info implements [volume.Layer].
func (*Layer) Info() volume.LayerInfo {
	return volume.LayerInfo{Name: Name, Overhead: dataOffset, Magic: magic}
}

// derivation returns cryptsetup's options for a new key slot.
func (c Config) derivation() ([]string, error) {
	const fewest = 1000
	switch {
	case c.PBKDF2Iterations == 0:
		// Left to itself it takes up to 1 GiB, which a smaller node could not spare to open the volume.
		return []string{"--pbkdf-memory", strconv.Itoa(256 << 10)}, nil
	case c.PBKDF2Iterations < fewest:
		return nil, volume.Errorf(volume.ErrInvalid, "the layer luks has pbkdf2Iterations %d: give at least %d, or leave it out", c.PBKDF2Iterations, fewest)
	}
	return []string{"--pbkdf", "pbkdf2", "--pbkdf-force-iterations", strconv.FormatUint(uint64(c.PBKDF2Iterations), 10)}, nil
}

// CheckNode implements [volume.NodeChecker]. Whatever the node lacks is only a
// warning, since only encrypted volumes need it.
func (l *Layer) CheckNode(context.Context, volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	check := func(name, detail string, err error) volume.Check {
		if err != nil {
			return volume.Check{Name: name, Status: volume.CheckWarning, Detail: err.Error()}
		}
		return volume.Check{Name: name, Status: volume.CheckOK, Detail: detail}
	}
	path, err := findCryptsetup()
	if err == nil {
		_, err = l.config.derivation()
	}
	return volume.CheckNodeResult{Checks: []volume.Check{check("cryptsetup", path, err), check("dm-crypt", "", checkKernel())}}, nil
}

func checkKernel() error {
	control, err := openControl()
	if err != nil {
		return err
	}
	control.Close()
	if _, err := os.Stat("/sys/module/dm_crypt"); err != nil {
		return volume.Errorf(volume.ErrUnsupported, "the module dm-crypt, which encrypted volumes need, is not loaded: if modprobe dm-crypt fails, install the kernel's modules")
	}
	return nil
}
