package luks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// entry is the key's name in a secret.
const entry = "passphrase"

// key is what opens a slot.
type key []byte

// file returns the key as a file that no directory has.
func (k key) file() (*os.File, error) {
	fd, err := unix.MemfdCreate("key", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("pass the key to cryptsetup: %w", err)
	}
	file := os.NewFile(uintptr(fd), "key")
	if _, err := file.Write(k); err != nil {
		file.Close()
		return nil, fmt.Errorf("pass the key to cryptsetup: %w", err)
	}
	return file, nil
}

// passphrase is a secret's key in each spelling that a slot may have. A new slot gets the first.
type passphrase struct {
	ref       string
	spellings []key
}

// resolve reads a secret. One line of text counts as it would be typed, whatever an
// editor put around it. A volume that was made elsewhere with the same file as its
// key file has all of its bytes, so those are tried next.
func resolve(ctx context.Context, secrets volume.SecretResolver, ref string) (passphrase, error) {
	if ref == "" {
		return passphrase{}, volume.Errorf(volume.ErrInvalid, "it is encrypted, and no secret is named for it: name the one with its passphrase")
	}
	secret, err := secrets(ctx, ref)
	if errors.Is(err, volume.ErrNotFound) { // which a caller would take for a missing volume
		err = volume.Errorf(volume.ErrInvalid, "%v", err)
	}
	if err != nil {
		return passphrase{}, fmt.Errorf("cannot read its encryption key: %w", err)
	}
	whole := secret[entry]
	line := strings.TrimRight(strings.TrimPrefix(whole, "\uFEFF"), "\r\n")
	switch {
	case line == "":
		return passphrase{}, volume.Errorf(volume.ErrInvalid, "secret %s has no entry %q, or an empty one: put the encryption key there", ref, entry)
	case line == whole || !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl):
		return passphrase{ref, []key{key(whole)}}, nil
	}
	return passphrase{ref, []key{key(line), key(whole)}}, nil
}

// try calls use with each spelling, until one is not wrong.
func (p passphrase) try(use func(key) error) error {
	for _, k := range p.spellings {
		if err := use(k); !errors.Is(err, errWrongKey) {
			return err
		}
	}
	return volume.Errorf(errWrongKey, "the passphrase in secret %s does not open it: put the right one there, or name the secret that has it", p.ref)
}

// unlock returns the spelling that opens the device, and the first slot that it opens.
func (d *device) unlock(ctx context.Context, p passphrase) (right key, slot int, err error) {
	err = p.try(func(k key) error {
		text, err := d.cryptsetup(ctx, []key{k}, "open", "--test-passphrase", "--verbose", "--disable-external-tokens", "--serialize-memory-hard-pbkdf", "--key-file", keyFile, deviceFile)
		if err != nil {
			return err
		}
		right = k
		if _, err := fmt.Sscanf(text[max(strings.Index(text, "Key slot "), 0):], "Key slot %d unlocked", &slot); err != nil {
			return fmt.Errorf("cryptsetup did not say which slot the key opens: %.300s", text)
		}
		return nil
	})
	return right, slot, err
}

// withKey runs work on the request's device, which has a header, with the volume's passphrase.
func withKey(ctx context.Context, req volume.LayerRequest, work func(*device, passphrase) error) error {
	p, err := resolve(ctx, req.Secrets, req.Volume.Layer.Secret)
	if err != nil {
		return err
	}
	d, err := openDevice(ctx, req.Device, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer d.close()
	if err := d.checkHeader(req.Volume.Name); err != nil {
		return err
	}
	return work(d, p)
}

// CheckSecret implements [volume.Layer].
func (l *Layer) CheckSecret(ctx context.Context, req volume.LayerRequest) error {
	if _, err := l.config.derivation(); err != nil {
		return err
	} else if req.Device.Path == "" {
		_, err := resolve(ctx, req.Secrets, req.Volume.Layer.Secret)
		return err
	}
	return withKey(ctx, req, func(d *device, p passphrase) error {
		_, _, err := d.unlock(ctx, p)
		return err
	})
}

// AddKey implements [volume.Rekeyer]. Cryptsetup fills a slot before it names that in the header.
func (l *Layer) AddKey(ctx context.Context, req volume.RekeyRequest) error {
	derivation, err := l.config.derivation()
	if err != nil {
		return err
	}
	other, err := resolve(ctx, req.Secrets, req.OtherSecret)
	if err != nil {
		return err
	}
	return withKey(ctx, req.LayerRequest, func(d *device, own passphrase) error {
		if _, _, err := d.unlock(ctx, other); !errors.Is(err, errWrongKey) {
			return errors.Join(err, d.flush())
		}
		args := slices.Concat([]string{"luksAddKey", "--key-file", keyFile}, derivation, []string{deviceFile, otherKeyFile})
		err := own.try(func(k key) error {
			_, err := d.cryptsetup(ctx, []key{k, other.spellings[0]}, args...)
			return err
		})
		if err != nil {
			return err
		}
		return d.flush()
	})
}

// RemoveKey implements [volume.Rekeyer]. It removes a slot only once it has seen
// the volume's own key open another, and leaves the slots of all other keys.
func (*Layer) RemoveKey(ctx context.Context, req volume.RekeyRequest) error {
	other, err := resolve(ctx, req.Secrets, req.OtherSecret)
	if err != nil {
		return err
	}
	return withKey(ctx, req.LayerRequest, func(d *device, own passphrase) error {
		kept, keptSlot, err := d.unlock(ctx, own)
		if err != nil {
			return err
		}
		for len(other.spellings) > 0 {
			switch _, slot, err := d.unlock(ctx, other); {
			case errors.Is(err, errWrongKey):
				other.spellings = nil
			case err != nil:
				return err
			case slot == keptSlot:
				volume.Warn(ctx, fmt.Sprintf("secrets %s and %s hold the same passphrase, so both open it", other.ref, own.ref))
				other.spellings = other.spellings[1:]
			default:
				if _, err := d.cryptsetup(ctx, []key{kept}, "luksKillSlot", "--key-file", keyFile, deviceFile, fmt.Sprint(slot)); err != nil {
					return err
				}
			}
		}
		return d.flush()
	})
}
