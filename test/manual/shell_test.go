// Package manual_test runs the manual's examples that need only loop devices, as
// they are written.
package manual_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// The examples get no network but their own.
func TestMain(m *testing.M) { os.Exit(testenv.Run(m.Run, syscall.CLONE_NEWNET)) }

// example is a shell block, with what its page takes for granted and what it promises.
type example struct {
	// page and has find the block.
	page, has string
	agent     bool
	// before and after are scripts. The second checks the outcome.
	before, after string
	// prints is part of what the block must print.
	prints string
}

var examples = []example{
	{
		page: "README.md", has: "install bin/berth",
		before: "rm /usr/local/bin/berth",
		prints: "/var/lib/berth/workloads/web-1/volumes/loop/db\n",
		after:  `[ -z "$(berth ls -q)" ]`,
	},
	{
		page: "docs/cli.md", has: "--target /srv/pg",
		before: "berth create db --size 16Mi",
		after:  `[ "$(stat -c '%u:%g %a' /srv/pg)" = '70:70 700' ]; [ "$(findmnt -no FSROOT /srv/pg)" = /data ]`,
	},
	{
		page: "docs/cli.md", has: "berth run -v db",
		before: "berth create db --size 16Mi; berth create backup --size 16Mi; berth run -v db:/mnt/db -- touch /mnt/db/kept",
		after:  "berth run -v backup:/mnt/copy -- test -f /mnt/copy/kept",
	},
	{
		page: "docs/cli.md", has: "--from-file db.img",
		before: "berth create db --size 16Mi; berth run -v db:/mnt/db -- touch /mnt/db/kept",
		after:  "berth run -v db-copy:/mnt/copy -- test -f /mnt/copy/kept",
	},
	{page: "docs/agent.md", has: "/healthz", agent: true, prints: "ok"},
	{
		page: "docs/api.md", has: "api Provision", agent: true,
		prints: `"/var/lib/berth/workloads/web-1/volumes/loop/db"`,
		after:  `[ -z "$(berth ls -q)" ]`,
	},
	{
		page: "docs/loop.md", has: "berth import old",
		before: "mkdir files /srv/images; touch files/kept; mkfs.ext4 -q -d files /srv/images/old.img 16M",
		after:  "berth show db; berth run -v old:/mnt/old -- test -f /mnt/old/kept",
	},
	{
		// This kubectl stands in for a cluster. The backend suite gives it volumes too.
		page: "docs/kubernetes.md", has: "kubectl get",
		before: `cat >/usr/local/bin/kubectl <<'END'
#!/bin/sh
echo '{kind: List, items: [{kind: Secret, metadata: {name: ceph, namespace: shop}, stringData: {key: made-up}}]}'
END
chmod +x /usr/local/bin/kubectl`,
		prints: "would-import",
		after:  "grep -x made-up /etc/berth/secrets/shop/ceph/key",
	},
}

func TestShellExamples(t *testing.T) {
	for _, e := range examples {
		t.Run(e.page, func(t *testing.T) {
			t.Parallel()
			m := manual.NewMachine(t)
			if e.agent {
				m.StartAgent()
			}
			m.Run(e.before)
			if out := m.Run(manual.Find(t, e.page, "sh", e.has).Text); !strings.Contains(out, e.prints) {
				t.Errorf("%q is missing from:\n%s", e.prints, out)
			}
			m.Run(e.after)
		})
	}
}
