package cephdev

import "os"

// serverName is the first argument of the serving process, and has no second.
const serverName = "berth-rbd-server"

// Helper is proof that the program calls [RunHelper]. Without that proof the
// program is never started again, so its own main cannot run twice by mistake.
type Helper struct{ hooked bool }

// RunHelper must be the first call of main. In a serving process it does not
// return. In any other it does nothing.
func RunHelper() Helper {
	if len(os.Args) == 1 && os.Args[0] == serverName {
		os.Exit(runServer())
	}
	return Helper{hooked: true}
}
