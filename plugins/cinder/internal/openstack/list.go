package openstack

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/attachments"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/pagination"
)

// list is one of Cinder's collections. It is read by markers, because the link
// to the next page names the address that Cinder believes it has, which may be
// neither reachable nor encrypted.
type list[T any] struct {
	name, key string
	pager     func(*gophercloud.ServiceClient, query) pagination.Pager
	id        func(T) string
}

var (
	volumeList = list[Volume]{"cinder.ListVolumes", "volumes",
		func(api *gophercloud.ServiceClient, q query) pagination.Pager { return volumes.List(api, q) },
		func(v Volume) string { return v.ID }}
	snapshotList = list[Snapshot]{"cinder.ListSnapshots", "snapshots",
		func(api *gophercloud.ServiceClient, q query) pagination.Pager { return snapshots.ListDetail(api, q) },
		func(s Snapshot) string { return s.ID }}
	attachmentList = list[Attachment]{"cinder.ListAttachments", "attachments",
		func(api *gophercloud.ServiceClient, q query) pagination.Pager { return attachments.List(api, q) },
		func(a Attachment) string { return a.ID }}
)

// query filters a list. Gophercloud's own options cannot filter snapshots by
// their metadata, and do not quote that of volumes.
type query url.Values

func (q query) ToVolumeListQuery() (string, error)     { return "?" + url.Values(q).Encode(), nil }
func (q query) ToSnapshotListQuery() (string, error)   { return q.ToVolumeListQuery() }
func (q query) ToAttachmentListQuery() (string, error) { return q.ToVolumeListQuery() }

func withMetadata(key, value string) query {
	filter, _ := json.Marshal(map[string]string{key: value}) // Strings always marshal.
	return query{"metadata": {string(filter)}}
}

// page returns the items after marker, and the marker of the next page if there is one.
func (l list[T]) page(ctx context.Context, c *Client, filter query, marker string) (items []T, next string, _ error) {
	if marker != "" {
		filter["marker"] = []string{marker}
	}
	err := c.do(ctx, call{l.name, cinder, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return l.pager(api, filter).WithPageCreator(newUnreadPage).EachPage(ctx, func(_ context.Context, page pagination.Page) (_ bool, err error) {
			items, next, err = l.read(gophercloud.Result{Body: page.GetBody()})
			return false, err
		})
	})
	return items, next, err
}

// read decodes one page. A reply without the list is an error, and never an empty list.
func (l list[T]) read(reply gophercloud.Result) (items []T, next string, _ error) {
	if err := reply.ExtractIntoSlicePtr(&items, l.key); err != nil {
		return nil, "", err
	} else if items == nil {
		return nil, "", errEmptyReply
	}
	var links []gophercloud.Link
	_ = reply.ExtractIntoSlicePtr(&links, l.key+"_links") // The last page has none.
	if more, _ := gophercloud.ExtractNextURL(links); more != "" && len(items) > 0 {
		next = l.id(items[len(items)-1])
	}
	return items, next, nil
}

// all returns every page. A search that failed is never [volume.ErrNotFound].
func (l list[T]) all(ctx context.Context, c *Client, filter query) (all []T, _ error) {
	for marker := ""; ; {
		items, next, err := l.page(ctx, c, filter, marker)
		if hasStatus(err, http.StatusNotFound) {
			return nil, Unsure(err)
		} else if err != nil {
			return nil, err
		}
		if all, marker = append(all, items...), next; marker == "" {
			return all, nil
		}
	}
}

// unreadPage reaches its handler whatever it holds. Gophercloud's own pages
// take a reply of {} for an empty list.
type unreadPage struct{ pagination.LinkedPageBase }

func newUnreadPage(r pagination.PageResult) pagination.Page {
	return unreadPage{pagination.LinkedPageBase{PageResult: r}}
}

func (unreadPage) IsEmpty() (bool, error) { return false, nil }
