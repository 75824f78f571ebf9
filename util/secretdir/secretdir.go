// Package secretdir keeps secrets in a directory. A secret is a folder with
// one file per key, as Kubernetes mounts one, and its reference is the folder's
// path: NAME or NAMESPACE/NAME. Neither a reference nor a symbolic link leads
// out of the directory, and no error holds a secret's value.
package secretdir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"

	"golang.org/x/sys/unix"
)

const (
	// maxValue is Kubernetes' limit for a whole secret.
	maxValue = 1 << 20
	// dataLink is the link that Kubernetes swaps to update a mounted secret.
	dataLink = "..data"
)

var (
	refPattern = regexp.MustCompile(`^([A-Za-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*$`)
	keyPattern = regexp.MustCompile(`^\.?[\w-][\w.-]*$`)

	errReplaced = errors.New("it keeps changing: try again")
)

// Dir is the path of a directory of secrets. Errors match [fs.ErrInvalid] for
// a reference, key or value that cannot be used, and [fs.ErrNotExist] for a
// secret that is not there.
type Dir string

// Get returns a secret's values by key, byte for byte and all of one version.
func (d Dir) Get(ref string) (map[string]string, error) {
	if err := checkRef(ref); err != nil {
		return nil, err
	}
	values, err := d.read(ref)
	for tries := 0; errors.Is(err, errReplaced) && tries < 100; tries++ {
		values, err = d.read(ref)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && len(values) == 0:
		return nil, refuse(fs.ErrNotExist, "secret %s not found: put one file per key in %s", ref, path.Join(string(d), ref))
	case err != nil:
		return nil, fmt.Errorf("secret %s in %s: %w", ref, d, err)
	}
	return values, nil
}

// read returns errReplaced if a writer swapped the folder meanwhile.
func (d Dir) read(ref string) (map[string]string, error) {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if _, err := root.Lstat(path.Join(ref, dataLink)); err == nil {
		ref = path.Join(ref, dataLink)
	}
	// While it is open, no newer folder can have its inode number.
	folder, err := root.OpenFile(ref, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	before, err := folder.Stat()
	if err != nil {
		return nil, err
	}
	values, err := readKeys(root, ref, folder)
	if after, statErr := root.Stat(ref); statErr != nil || !os.SameFile(before, after) {
		return nil, errReplaced
	}
	return values, err
}

func readKeys(root *os.Root, ref string, folder *os.File) (map[string]string, error) {
	keys, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, key := range keys {
		if !keyPattern.MatchString(key) {
			continue // such as an editor's backup
		}
		name := path.Join(ref, key)
		if info, err := root.Stat(name); err != nil {
			return nil, err
		} else if !info.Mode().IsRegular() {
			continue
		}
		if values[key], err = readValue(root, name); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func readValue(root *os.Root, name string) (string, error) {
	file, err := root.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	value, err := io.ReadAll(io.LimitReader(file, maxValue+1))
	if len(value) > maxValue {
		return "", refuse(fs.ErrInvalid, "%s is over 1 MiB: keep only the secret's keys in its folder", name)
	}
	return string(value), err
}

func checkRef(ref string) error {
	if !refPattern.MatchString(ref) || max(len(path.Dir(ref)), len(path.Base(ref))) > unix.NAME_MAX {
		// Not quoted: it may be a secret, given in place of its name.
		return refuse(fs.ErrInvalid, "a secret is named NAME or NAMESPACE/NAME, in letters, digits, '.', '_' and '-'")
	}
	return nil
}

// refusal is an error whose class stays out of its message.
type refusal struct {
	class   error
	message string
}

func refuse(class error, format string, args ...any) error {
	return refusal{class, fmt.Sprintf(format, args...)}
}

func (r refusal) Error() string { return r.message }
func (r refusal) Unwrap() error { return r.class }
