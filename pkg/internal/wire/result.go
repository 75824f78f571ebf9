package wire

import (
	"encoding/json"
	"reflect"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Problem is how a manager's Problem travels: with the classes and remedies of its error.
type Problem struct {
	Name     string          `json:"name"`
	Error    string          `json:"error"`
	Classes  []string        `json:"classes,omitempty"`
	Remedies []volume.Remedy `json:"remedies,omitempty"`
}

// localProblem has the fields of a manager's Problem, whose Err is not JSON.
type localProblem struct {
	Name, Error string
	Err         error
}

// problemLists returns the lists of problems that are not empty in a struct, by their keys.
func problemLists(result reflect.Value) map[string]reflect.Value {
	lists := map[string]reflect.Value{}
	for field, value := range result.Fields() {
		if value.Kind() == reflect.Slice && value.Len() > 0 && field.Type.Elem().ConvertibleTo(reflect.TypeFor[localProblem]()) {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			lists[key] = value
		}
	}
	return lists
}

// Reply returns what to encode for a call's result, which is a struct of plain data.
func Reply(result any) any {
	lists := problemLists(reflect.ValueOf(result))
	if len(lists) == 0 {
		return result
	}
	var fields map[string]json.RawMessage
	text, _ := json.Marshal(result)
	_ = json.Unmarshal(text, &fields)
	for key, list := range lists {
		var sent []Problem
		for _, item := range list.Seq2() {
			p := item.Convert(reflect.TypeFor[localProblem]()).Interface().(localProblem)
			sent = append(sent, Problem{p.Name, p.Error, classesOf(p.Err), volume.Remedies(p.Err)})
		}
		fields[key], _ = json.Marshal(sent)
	}
	return fields
}

// ReadReply decodes a [Reply], and gives each problem its error back.
func ReadReply[Result any](text []byte, result *Result) error {
	if err := json.Unmarshal(text, result); err != nil {
		return err
	}
	for key, list := range problemLists(reflect.ValueOf(result).Elem()) {
		var fields map[string]json.RawMessage
		var sent []Problem
		_ = json.Unmarshal(text, &fields) // it has been read once
		if err := json.Unmarshal(fields[key], &sent); err != nil {
			return err
		}
		for i, p := range sent {
			local := localProblem{p.Name, p.Error, &Failure{Message: p.Error, Classes: p.Classes, Advice: p.Remedies}}
			list.Index(i).Set(reflect.ValueOf(local).Convert(list.Type().Elem()))
		}
	}
	return nil
}
