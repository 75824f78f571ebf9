package volumetest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// block leaves its volume in place, to give list a second one.
func (s *suite) block(t *testing.T) {
	options := s.Options
	options.Block, options.FS, options.MountOptions, options.MkfsOptions = true, "", nil, nil
	req := manager.ProvisionRequest{Name: s.prefix + "block", Size: s.Size, Options: options}
	if err := s.refusesBlock(t, req); err != nil {
		t.Logf("left out raw block, which the backend refuses: %v", err)
		return
	}
	name := s.provision(t, req).Name
	data := sample(name)

	path := s.setUp(t, name, "writer", volume.MountSpec{Owner: &volume.Owner{UID: 107, GID: 108}, Mode: new(uint32(0o660))})
	wantOwner(t, path, 107, 108, 0o660)
	s.wantDevice(t, path, make([]byte, len(data)))
	check(t, "writing to the device", writeDevice(path, data))
	s.tearDown(t, name, "writer")
	wantAbsent(t, path)

	path = s.setUp(t, name, "reader", volume.MountSpec{ReadOnly: true})
	if writeDevice(path, sample("forbidden")) == nil {
		t.Fatal("a write to a read-only device succeeded")
	}
	s.wantDevice(t, path, data)
	s.tearDown(t, name, "reader")
	s.wantState(t, name, manager.StateCreated)
}

// refusesBlock returns a backend's refusal to make or to mount a raw block volume.
// A plugin that makes no device itself may be unable to know of that beforehand.
func (s *suite) refusesBlock(t *testing.T, req manager.ProvisionRequest) error {
	t.Helper()
	if s.connects() {
		return nil
	}
	_, err := s.manager.Provision(s.ctx(t), req)
	if err == nil {
		_, err = s.manager.SetUp(s.ctx(t), manager.SetUpRequest{Volume: req.Name, Workload: "trial"})
		s.tearDown(t, req.Name, "trial")
	}
	if !errors.Is(err, volume.ErrInvalid) && !errors.Is(err, volume.ErrUnsupported) {
		check(t, "making and mounting a raw block volume", err)
	}
	return err
}

// wantDevice checks that path is a block device of the volume's size that begins with start.
func (s *suite) wantDevice(t *testing.T, path string, start []byte) {
	t.Helper()
	device, err := os.Open(path)
	check(t, "opening the device", err)
	defer device.Close()
	info, err := device.Stat()
	check(t, "stat", err)
	if info.Mode().Type() != os.ModeDevice {
		t.Fatalf("%s has mode %v, want a block device", path, info.Mode())
	}
	got := make([]byte, len(start))
	_, err = io.ReadFull(device, got)
	check(t, "reading the device", err)
	if !bytes.Equal(got, start) {
		t.Fatalf("the device does not begin with %.40q and so on", start)
	}
	size, err := device.Seek(0, io.SeekEnd)
	check(t, "measuring the device", err)
	if size < s.Size {
		t.Fatalf("the device has %d bytes, want at least %d", size, s.Size)
	}
}

func writeDevice(path string, data []byte) error {
	device, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	_, err = device.Write(data)
	return err
}
