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
	{
		page: "docs/operating.md", has: "before-upgrade",
		before: "for v in db wal; do berth create $v --size 16Mi; berth run -v $v:/mnt/v -- touch /mnt/v/kept; done",
		after:  `berth run -v db:/mnt/db -v wal:/mnt/wal -- test -f /mnt/db/kept -a -f /mnt/wal/kept; [ "$(berth ls -q | xargs)" = 'db wal' ]`,
	},
	{
		// The database is open, and in the middle of a transaction that has spilled into its log.
		page: "docs/operating.md", has: "restic init",
		before: `echo made-up >/etc/restic.password; berth create db --size 64Mi; cd "$(berth mount db --workload app)"; mkfifo /tmp/sql
sqlite3 app.db <>/tmp/sql >/dev/null 2>&1 & echo $! >/tmp/writer
cat >/tmp/sql <<'END'
pragma journal_mode=wal; pragma synchronous=off; pragma cache_size=10; create table t(x);
insert into t select randomblob(1000) from generate_series(1, 1000);
begin; insert into t select x from t;
.shell touch /tmp/ready
END
timeout 60 sh -c 'until [ -e /tmp/ready ]; do sleep 0.1; done'`,
		after: `kill "$(cat /tmp/writer)"; [ "$(berth ls -q | xargs)" = 'db db-restored' ]
[ "$(berth run -v db-restored:/mnt/db -- sqlite3 /mnt/db/app.db 'pragma integrity_check; select count(*) from t' | xargs)" = 'ok 1000' ]`,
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
		page: "docs/directories.md", has: "berth import photos",
		before: `mkdir -p /etc/berth /srv/photos; touch /srv/photos/kept
echo 'plugins: {host: {type: dir, dir: /srv/volumes}, mem: {type: tmpfs}}' >/etc/berth/config.yaml`,
		after: "test -f /srv/volumes/files.*/kept; berth run -v cache:/mnt/cache -- touch /mnt/cache/file",
	},
	{
		// This kubectl stands in for a cluster. The backend suite gives it volumes too.
		page: "docs/importing.md", has: "kubectl get",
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
