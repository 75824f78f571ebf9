package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// BenchmarkFirstRelease compares the warm and the cold cycle with the first release's.
// One program is built with each library, and the two take turns.
func BenchmarkFirstRelease(b *testing.B) {
	const pkg = "test/bench/cycler"
	now, then := testenv.Build(b, pkg), testenv.BuildFirstRelease(b, pkg)
	compare := func(b *testing.B, cycle string, others int) {
		contenders := []func(){startCycler(b, now, cycle), startCycler(b, then, cycle)}
		crowd(b, others)
		ms := inTurn(b, contenders...)
		b.ReportMetric(ms[0]/cyclesInTurn, "berth-ms")
		b.ReportMetric(ms[1]/ms[0], "x-first-release")
	}
	for _, others := range []int{0, 1_000, 10_000} {
		b.Run(fmt.Sprint("warm/mounts=", others), func(b *testing.B) { compare(b, "warm", others) })
	}
	b.Run("cold", func(b *testing.B) { compare(b, "cold", 0) })
}

// cyclesInTurn is enough to hide the cost of handing the turn to another process.
const cyclesInTurn = 10

// startCycler returns a function that has the program take one turn.
func startCycler(b *testing.B, program, cycle string) func() {
	cmd := exec.Command(program, testenv.Dir(b), cycle)
	cmd.Stderr = os.Stderr
	orders, err := cmd.StdinPipe()
	loopnode.Check(b, err)
	output, err := cmd.StdoutPipe()
	loopnode.Check(b, err)
	loopnode.Check(b, cmd.Start())
	b.Cleanup(func() {
		loopnode.Check(b, orders.Close())
		loopnode.Check(b, cmd.Wait())
	})
	answers := bufio.NewReader(output)
	turn := func() {
		_, err := fmt.Fprintln(orders, cyclesInTurn)
		loopnode.Check(b, err)
		_, err = answers.ReadString('\n')
		loopnode.Check(b, err)
	}
	turn()
	return turn
}
