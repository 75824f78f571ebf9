package csistate

import "google.golang.org/grpc/codes"

// Fault makes calls of one method go wrong.
type Fault struct {
	// Method is a bare name, such as "NodeStageVolume".
	Method string
	Action Action
	// Code is the status of FailBefore and FailAfter. It defaults to Internal.
	Code codes.Code
	// Times is the number of calls that it hits; 0 for all of them.
	Times int
}

// Action is a way to go wrong. "Before" and "after" speak of the call's effect.
type Action string

// The actions.
const (
	// FailBefore and FailAfter give an error that quotes the whole request.
	FailBefore Action = "fail-before"
	FailAfter  Action = "fail-after"
	// Hang waits until the caller gives up, or goes on once the faults are cleared.
	Hang Action = "hang"
	// DropReply closes the connection in place of a reply.
	DropReply Action = "drop-reply"
	// DieBefore and DieAfter send the driver SIGKILL. DieMidway does so after the
	// effect on files and mounts, but before the driver has recorded it.
	DieBefore Action = "die-before"
	DieMidway Action = "die-midway"
	DieAfter  Action = "die-after"
	// Pretend replies OK, with an empty message, and does nothing.
	Pretend Action = "pretend"
)

// TakeFault uses up and returns the first fault for the method, or the zero Fault.
func (s *State) TakeFault(method string) Fault {
	for i, fault := range s.Faults {
		if fault.Method != method {
			continue
		}
		if fault.Times == 1 {
			s.Faults = append(s.Faults[:i], s.Faults[i+1:]...)
		} else if fault.Times > 1 {
			s.Faults[i].Times--
		}
		return fault
	}
	return Fault{}
}
