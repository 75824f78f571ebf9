package cephdev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
	"k8s.io/utils/exec"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
	"github.com/berth-volumes/berth/util/retry"
)

const rbdBus = "/sys/bus/rbd"

// kernelMapper drives the rbd module through sysfs.
type kernelMapper struct{ caller ceph.Caller }

var errNoModule = volume.Errorf(volume.ErrUnsupported, "the kernel has no rbd module: install it, or set the mapper to fuse")

// errKernelRefused says that the kernel made no device, where librbd may succeed.
var errKernelRefused = volume.Errorf(volume.ErrUnavailable, "refused by the kernel")

func moduleLoaded() bool {
	_, err := os.Stat(rbdBus)
	return err == nil
}

func modprobe(ctx context.Context, args ...string) error {
	runner := exec.New()
	program, _ := runner.LookPath("modprobe")
	return runner.CommandContext(ctx, cmp.Or(program, "/sbin/modprobe"), args...).Run()
}

func (k kernelMapper) check() error {
	ctx, cancel := context.WithTimeout(context.Background(), k.caller.RequestTimeout())
	defer cancel()
	if !moduleLoaded() && modprobe(ctx, "--dry-run", "rbd") != nil {
		return errNoModule
	}
	return nil
}

// prepare loads the module, and fails unless it can map the image.
func (kernelMapper) prepare(ctx context.Context, image ceph.ImageInfo) error {
	if !moduleLoaded() && modprobe(ctx, "rbd") != nil {
		return errNoModule
	}
	text, err := readAttribute(rbdBus, "supported_features")
	if err != nil {
		return err
	}
	supported, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		return fmt.Errorf("reading the rbd module's features: %w", err)
	}
	if lacking := image.Features &^ ceph.Features(supported); lacking != 0 {
		return volume.Errorf(volume.ErrUnsupported, "the kernel lacks these features of image %s: %s; turn them off with 'rbd feature disable', or set the mapper to fuse", image.Image, lacking)
	}
	// The kernel splits its request at spaces, and its options at commas.
	if strings.ContainsFunc(image.String(), unicode.IsSpace) || strings.Contains(image.Namespace, ",") {
		return volume.Errorf(volume.ErrUnsupported, "the kernel cannot take the name %q: rename the image, or set the mapper to fuse", image.Image)
	}
	return nil
}

// keyName is the name of the mapping's entry in the kernel's keyring. It stays
// readable in config_info, and so tells this plugin's mapping from any other.
func keyName(key string) string { return "berth-" + key }

func (kernelMapper) find(key string) (mapping, error) {
	entries, err := os.ReadDir(filepath.Join(rbdBus, "devices"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return mapping{}, err
	}
	for _, entry := range entries {
		dir := filepath.Join(rbdBus, "devices", entry.Name())
		request, err := readAttribute(dir, "config_info")
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
			continue // unmapped meanwhile
		} else if err != nil {
			return mapping{}, err
		}
		if strings.Contains(request, ",key="+keyName(key)+",") {
			client, err := readAttribute(dir, "client_addr")
			path := "/dev/rbd" + entry.Name()
			refresh := func() error { return writeAttribute(filepath.Join(dir, "refresh"), "1") }
			return mapping{mapper: Kernel, path: path, client: client, readOnly: isReadOnly(path), alive: true, refresh: refresh}, err
		}
	}
	return mapping{}, nil
}

func (k kernelMapper) attach(_ context.Context, client *ceph.Client, o order, announce func(string) error) (mapping, error) {
	request, err := k.request(client, o)
	if err != nil {
		return mapping{}, err
	}
	err = k.caller.Step("Map", func() error {
		return withKernelKey(keyName(o.Key), o.Login.Key, func() error { return control("add", request) })
	})
	if err != nil {
		return mapping{}, volume.Errorf(errKernelRefused, "the kernel cannot map %s (%w): %s", o.Image.Image, err, likelyCause(o, request))
	}
	m, err := k.find(o.Key)
	if err != nil {
		return mapping{}, err
	}
	// The kernel goes by the image's name, which another may have taken by now.
	if id, _ := readAttribute(rbdBus, "devices", deviceID(m), "image_id"); id != o.Image.ID {
		return mapping{}, volume.Errorf(volume.ErrConflict, "image %s was replaced while it was being mapped: try again", o.Image.Image)
	}
	return m, announce(m.client)
}

// likelyCause names what older kernels are known to refuse.
func likelyCause(o order, request string) string {
	monitors, _, _ := strings.Cut(request, " ")
	switch {
	case o.Login.Key.AES256K():
		return "it may be too old for a key of type aes256k; dmesg has its reason"
	case strings.Contains(monitors, "[") && strings.Contains(monitors, "."):
		return "it may be too old for a cluster with both IPv4 and IPv6 addresses; dmesg has its reason"
	}
	return "dmesg has its reason"
}

// request is the line that maps the image. It takes the monitors from the
// cluster, as the kernel resolves no names and must be told their protocol.
func (k kernelMapper) request(client *ceph.Client, o order) (string, error) {
	user, err := ceph.ParseUser(o.Login.User)
	if err != nil {
		return "", err
	}
	wanted, err := readMapOptions(client.Option)
	if err != nil {
		return "", err
	}
	monitors, mode, err := wanted.route(client.MonitorAddresses)
	if err != nil {
		return "", err
	}
	// With noshare each image has a client of its own, and is fenced alone.
	options := fmt.Sprintf("name=%s,key=%s,noshare,mount_timeout=%d,ms_mode=%s", user, keyName(o.Key), int(k.caller.RequestTimeout().Seconds()), mode)
	for _, option := range wanted.others {
		options += "," + option
	}
	if o.Image.Namespace != "" {
		options += ",_pool_ns=" + o.Image.Namespace
	}
	if o.ReadOnly {
		options += ",read_only"
	}
	return fmt.Sprintf("%s %s %s %s -", strings.Join(monitors, ","), options, o.Image.Pool, o.Image.Name), nil
}

// withKernelKey lends the kernel a key, in a keyring that only this thread has.
func withKernelKey(name string, key ceph.Key, use func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	payload := key.Bytes()
	if key == "" {
		payload = make([]byte, 12) // a key of type "none"
	}
	id, err := unix.AddKey("ceph", name, payload, unix.KEY_SPEC_THREAD_KEYRING)
	if err != nil {
		return os.NewSyscallError("add_key", err)
	}
	err = use()
	_, _ = unix.KeyctlInt(unix.KEYCTL_INVALIDATE, id, 0, 0, 0) // else it ends with the process
	return err
}

func (k kernelMapper) detach(ctx context.Context, key string) error {
	return retry.On(ctx, retry.Brief, volume.ErrInUse, func() error {
		m, err := k.find(key)
		if err != nil || !m.exists() {
			return err
		}
		err = k.caller.Step("Unmap", func() error { return control("remove", deviceID(m)) })
		if errors.Is(err, unix.EBUSY) {
			return inUse(m.path)
		}
		return err
	})
}

func deviceID(m mapping) string { return strings.TrimPrefix(m.path, "/dev/rbd") }

// control writes to whichever form of a control file the module offers.
func control(name, request string) error {
	path := filepath.Join(rbdBus, name+"_single_major")
	if _, err := os.Stat(path); err != nil {
		path = filepath.Join(rbdBus, name)
	}
	return writeAttribute(path, request)
}
