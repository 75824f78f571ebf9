package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
)

// envelope is the object that OpenStack wraps each result in.
type envelope[T any] struct {
	key   string
	value T
	// more says that a list has another page.
	more bool
}

func (e *envelope[T]) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	content, ok := fields[e.key]
	if !ok || string(content) == "null" {
		return fmt.Errorf("it has no %q", e.key)
	}
	var links []struct{ Rel string }
	if raw, ok := fields[e.key+"_links"]; ok {
		if err := json.Unmarshal(raw, &links); err != nil {
			return err
		}
	}
	*e = envelope[T]{key: e.key}
	for _, link := range links {
		e.more = e.more || link.Rel == "next"
	}
	return json.Unmarshal(content, &e.value)
}

// Resource is what volumes and snapshots have in common.
type Resource struct {
	ID       string            `json:"id"`
	Name     string            `json:"name"`
	Status   string            `json:"status"`
	GiB      int64             `json:"size"`
	Metadata map[string]string `json:"metadata"`
	// Created is in UTC, and sorts as text.
	Created string `json:"created_at"`
}

// Common returns the part that volumes and snapshots share.
func (r Resource) Common() Resource { return r }

// Listed is a volume or a snapshot.
type Listed interface{ Common() Resource }

// page returns one page of a collection, and the marker of the next if there is one.
func page[T Listed](ctx context.Context, c *Client, name, collection string, query url.Values) ([]T, string, error) {
	reply := envelope[[]T]{key: collection}
	err := c.do(ctx, call{name: name, to: cinder, method: http.MethodGet, path: collection + "/detail?" + query.Encode(), reply: &reply})
	if err != nil || !reply.more || len(reply.value) == 0 {
		return reply.value, "", err
	}
	return reply.value, reply.value[len(reply.value)-1].Common().ID, nil
}

// search returns every page of a collection.
func search[T Listed](ctx context.Context, c *Client, name, collection string, query url.Values) ([]T, error) {
	var all []T
	for {
		items, marker, err := page[T](ctx, c, name, collection, query)
		if err != nil {
			return nil, searchFailed(err)
		}
		if all = append(all, items...); marker == "" {
			return all, nil
		}
		query.Set("marker", marker)
	}
}

// searchFailed keeps a search that failed from passing for one that found nothing.
func searchFailed(err error) error {
	if hasStatus(err, http.StatusNotFound) {
		return Unsure(err)
	}
	return err
}

func withMetadata(key, value string) url.Values {
	filter, _ := json.Marshal(map[string]string{key: value}) // strings always marshal
	return url.Values{"metadata": {string(filter)}}
}
