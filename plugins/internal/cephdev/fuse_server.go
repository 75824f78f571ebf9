package cephdev

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// runServer is the serving process. It returns the exit status.
func runServer() int {
	// It must outlast the filesystem above it, also when the machine shuts down.
	signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGPIPE)
	_ = writeAttribute("/proc/self/oom_score_adj", "-1000")
	_ = writeAttribute("/proc/self/comm", serverName)
	closeInherited()

	reports := json.NewEncoder(os.Stdout)
	if err := serve(json.NewDecoder(os.Stdin), reports); err != nil {
		log.Print(err)
		_ = reports.Encode(serverReport{Error: err.Error()}) // the starter may be gone
		return 1
	}
	return 0
}

// closeInherited closes what the starter's own parent left open, such as a
// shell's lock or pipe. Whatever this process opened is close-on-exec.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > connectionFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

func serve(orders *json.Decoder, reports *json.Encoder) error {
	var login serverLogin
	if err := orders.Decode(&login); err != nil {
		return fmt.Errorf("reading the login: %w", err)
	}
	// While it has no device, Ceph must not keep it waiting: nobody may be left to end it.
	idle := clock.RealClock{}.AfterFunc(6*login.Timeout, func() { log.Fatal("no answer from Ceph") })
	client, err := login.dial()
	if err != nil {
		return err
	}
	defer client.Close()
	var o serverOrder
	if err := orders.Decode(&o); err != nil {
		return fmt.Errorf("reading the order: %w", err)
	}
	if err := takeLog(o.Log); err != nil {
		return fmt.Errorf("locking the log: %w", err)
	}
	if err := reports.Encode(serverReport{Address: client.Address()}); err != nil {
		return err
	}
	if err := orders.Decode(new(bool)); err != nil {
		return fmt.Errorf("waiting for the image's lock: %w", err)
	}

	file := &imageFile{readOnly: o.ReadOnly, open: func() (ceph.Disk, error) { return client.Open(o.Image, o.ReadOnly) }}
	defer file.close()
	if err := file.refresh(); err != nil {
		return err
	}
	refreshes := make(chan os.Signal, 1)
	signal.Notify(refreshes, refreshSignal)
	requests := newDispatcher(&directory{name: fileName(o.Key, o.Image, client.Address()), file: file})
	idle.Stop()
	ended := make(chan error, 1)
	go func() {
		ended <- requests.run()
		idle.Reset(login.Timeout)
	}()
	_ = reports.Encode(serverReport{}) // if the starter is gone, so is the filesystem
	for {
		select {
		case err := <-ended:
			return err
		case <-refreshes:
			if err := file.refresh(); err != nil {
				log.Print("reading the image's size: ", err)
			}
		}
	}
}

// dial connects a second time if the map options, which only the monitors may
// know, ask for another kind of connection.
func (l serverLogin) dial() (*ceph.Client, error) {
	client, err := ceph.DialForIO(l.Login, l.Timeout)
	if err != nil {
		return nil, err
	}
	wanted, err := readMapOptions(client.Option)
	if err == nil && len(wanted.forLibrados()) == 0 {
		return client, nil
	}
	client.Close()
	if err != nil {
		return nil, err
	}
	l.Login.Options = slices.Concat(l.Login.Options, wanted.forLibrados())
	return ceph.DialForIO(l.Login, l.Timeout)
}

// takeLog makes the file the process's standard error, and locks it for good.
func takeLog(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	// Closing any descriptor of the file would end the lock, so that comes first.
	if err := errors.Join(unix.Dup3(int(file.Fd()), unix.Stderr, 0), file.Close()); err != nil {
		return err
	}
	return unix.FcntlFlock(uintptr(unix.Stderr), unix.F_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK})
}
