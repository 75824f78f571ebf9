// Package manifest imports what kubectl prints of PersistentVolumes, their
// claims, StorageClasses and Secrets. No error or report quotes a Secret's
// contents, even from a file too broken to tell where its Secrets are.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/pkg/cli/internal/yamlfile"
)

const maxFileSize = 64 << 20

// Read adds the objects in r, which holds YAML or JSON: objects, lists of them,
// or several documents of either.
func (f *File) Read(r io.Reader) error {
	documents, err := yamlfile.Read(r, maxFileSize)
	if err != nil {
		return err
	}
	before := f.count()
	for _, document := range documents {
		if err := f.add(document, ""); err != nil {
			return err
		}
	}
	if f.count() == before {
		return errors.New("it holds no Kubernetes objects: " + howToSave)
	}
	return nil
}

func (f *File) count() int {
	return len(f.secrets) + len(f.volumes) + len(f.claims) + len(f.classes) + len(f.cephConfigs) + len(f.others)
}

const howToSave = "save what `kubectl get pv,sc,secret -A -o yaml` prints"

// add reads one object or list. The items of a typed list, such as a
// SecretList, may leave their kind to it.
func (f *File) add(node *yaml.Node, impliedKind string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case yamlfile.IsNull(node):
		return nil
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			if err := f.add(item, impliedKind); err != nil {
				return err
			}
		}
		return nil
	case node.Kind != yaml.MappingNode:
		return fmt.Errorf("line %d: this is not a Kubernetes object: %s", node.Line, howToSave)
	}

	object := struct {
		header `yaml:",inline"`
		Items  yaml.Node `yaml:"items"`
	}{header: header{Kind: impliedKind}}
	if err := decode(node, &object); err != nil {
		return err
	}
	if kind, isList := strings.CutSuffix(object.Kind, "List"); isList && !object.Items.IsZero() {
		return f.add(&object.Items, kind)
	} else if object.Items.Kind == yaml.SequenceNode {
		return fmt.Errorf("line %d: this object has items, so its kind must be List", node.Line)
	}
	switch object.Kind {
	case "":
		return fmt.Errorf("line %d: this object has no kind: %s", node.Line, howToSave)
	case kindSecret:
		return appendDecoded(&f.secrets, node)
	case kindVolume:
		return appendDecoded(&f.volumes, node)
	case kindClaim:
		return appendDecoded(&f.claims, node)
	case kindClass:
		return appendDecoded(&f.classes, node)
	case kindConfig:
		if strings.HasSuffix(object.Metadata.Name, cephConfigName) {
			return appendDecoded(&f.cephConfigs, node)
		}
	}
	for _, kind := range []string{kindSecret, kindVolume, kindClaim, kindClass} {
		if strings.EqualFold(kind, strings.TrimSpace(object.Kind)) {
			return fmt.Errorf("line %d: spell this object's kind %s", node.Line, kind)
		}
	}
	f.others = append(f.others, object.header)
	return nil
}

func appendDecoded[T any](list *[]T, node *yaml.Node) error {
	var object T
	err := decode(node, &object)
	*list = append(*list, object)
	return err
}

// decode is [yaml.Node.Decode], whose errors it rewrites: they quote values.
func decode[T any](node *yaml.Node, into *T) error {
	err := node.Decode(into)
	if err == nil {
		return nil
	}
	var mismatch *yaml.TypeError
	if !errors.As(err, &mismatch) {
		return fmt.Errorf("line %d: this object has a tag, key or alias that cannot be read: %s", node.Line, howToSave)
	}
	first, line := mismatch.Errors[0], node.Line
	_, _ = fmt.Sscanf(first, "line %d:", &line) // without one, the object's line serves
	wanted := "a mapping"
	switch {
	case strings.Contains(first, "already defined"), strings.Contains(first, "already set"):
		return fmt.Errorf("line %d: this key appears twice: remove one, or put --- between two objects", line)
	case strings.HasSuffix(first, "into string"):
		wanted = "a single value"
	case strings.HasSuffix(first, "into bool"):
		wanted = "true or false, without quotes"
	case strings.Contains(first, "into []"):
		wanted = "a list"
	}
	return fmt.Errorf("line %d: this field takes %s", line, wanted)
}
