// Command csidriver is a CSI driver for tests. It serves image files through
// loop devices, records each call that breaks the specification, and injects
// faults. Processes that share a directory are one storage backend. Package
// csitest runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

// driver serves all three services.
type driver struct {
	pb.UnimplementedIdentityServer
	pb.UnimplementedControllerServer
	pb.UnimplementedNodeServer

	dir, node, version string
	flights            flights
	// profile, if set, replaces the state file's options at the start.
	profile *csistate.Options

	mu sync.Mutex
	// State is set, under mu and the state file's lock, while a handler runs.
	*csistate.State
}

func main() {
	d := new(driver)
	flag.StringVar(&d.dir, "dir", "", "absolute `directory` for the state and the images")
	flag.StringVar(&d.node, "node", "node-1", "node `id`; empty for no node service")
	flag.StringVar(&d.version, "version", "1.0.0", "`version` to report")
	endpoint := flag.String("endpoint", os.Getenv("CSI_ENDPOINT"), "socket to listen on, as unix:///`PATH`")
	controller := flag.Bool("controller", true, "serve the controller service")
	flag.Func("profile", "`name` of a real driver to imitate: "+strings.Join(slices.Sorted(maps.Keys(csistate.Profiles)), ", "), func(name string) error {
		options, ok := csistate.Profiles[name]
		if !ok {
			return errors.New("no such profile")
		}
		d.profile = &options
		return nil
	})
	untilEOF := flag.Bool("until-eof", false, "exit when standard input ends")
	flag.Parse()
	if d.dir == "" || *endpoint == "" {
		flag.Usage()
		os.Exit(2)
	}
	if *untilEOF {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(0)
		}()
	}
	if err := d.serve(strings.TrimPrefix(*endpoint, "unix://"), *controller); err != nil {
		fmt.Fprintln(os.Stderr, "csidriver:", err)
		os.Exit(1)
	}
}

func (d *driver) serve(socket string, controller bool) error {
	if err := os.MkdirAll(csistate.DataDir(d.dir), 0o755); err != nil {
		return err
	}
	if d.profile != nil {
		if err := d.update(func() { d.Options = *d.profile }); err != nil {
			return err
		}
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(d.intercept))
	pb.RegisterIdentityServer(server, d)
	if controller {
		pb.RegisterControllerServer(server, d)
	}
	if d.node != "" {
		pb.RegisterNodeServer(server, d)
		if err := d.update(func() {
			if !slices.Contains(d.Nodes, d.node) {
				d.Nodes = append(d.Nodes, d.node)
			}
		}); err != nil {
			return err
		}
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	fmt.Println("listening on", socket)
	return server.Serve(callerListener{listener})
}

// update runs change with d.State loaded, and saves it.
func (d *driver) update(change func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return csistate.Update(d.dir, func(state *csistate.State) error {
		d.State = state
		change()
		return nil
	})
}
