package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
)

// QMP sends QEMU one command, such as "device_add", and returns its result.
// Arguments is nil or marshals as a JSON object.
func (vm *VM) QMP(ctx context.Context, command string, arguments any) (json.RawMessage, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", vm.QMPSocket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	session := qmpSession{json.NewEncoder(conn), json.NewDecoder(conn)}
	if _, err := session.call("qmp_capabilities", nil); err != nil {
		return nil, err
	}
	return session.call(command, arguments)
}

type qmpSession struct {
	requests *json.Encoder
	replies  *json.Decoder
}

func (s qmpSession) call(command string, arguments any) (json.RawMessage, error) {
	err := s.requests.Encode(struct {
		Execute   string `json:"execute"`
		Arguments any    `json:"arguments,omitempty"`
	}{command, arguments})
	for err == nil { // The greeting and events have neither field.
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		err = s.replies.Decode(&reply)
		if reply.Return != nil {
			return reply.Return, nil
		}
		if reply.Error != nil {
			return nil, fmt.Errorf("QMP %s: %s", command, reply.Error.Desc)
		}
	}
	return nil, fmt.Errorf("QMP %s: %w", command, err)
}
