package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	metadataPath    = "openstack/latest/meta_data.json"
	maxMetadata     = 1 << 20
	metadataTimeout = 10 * time.Second
)

// IDFromService asks the metadata service at base for this server's id.
func IDFromService(ctx context.Context, base string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(base, "/")+"/"+metadataPath, nil)
	if err != nil {
		return "", err
	}
	// No proxy and no redirect: the service answers for whoever connects to it.
	client := http.Client{
		Timeout:       metadataTimeout,
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	reply, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %d", request.URL.Redacted(), reply.StatusCode)
	}
	return parseID(reply.Body)
}

// parseID reads meta_data.json. Its errors quote nothing, as the file can hold a password.
func parseID(r io.Reader) (string, error) {
	var metadata struct{ UUID uuid.UUID }
	if json.NewDecoder(io.LimitReader(r, maxMetadata)).Decode(&metadata) != nil || metadata.UUID == uuid.Nil {
		return "", errors.New("meta_data.json holds no server id")
	}
	return metadata.UUID.String(), nil
}
