package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// cephConfigName ends the name of the ConfigMap in which ceph-csi looks up a clusterID.
const cephConfigName = "ceph-csi-config"

type cephConfig struct {
	Metadata metadata `yaml:"metadata"`
	Data     struct {
		Plain string `yaml:"config.json"`
		Rook  string `yaml:"csi-cluster-config-json"`
	} `yaml:"data"`
}

// cephCluster is what a clusterID stands for.
type cephCluster struct {
	ID       string   `json:"clusterID"`
	Monitors []string `json:"monitors"`
	RBD      struct {
		Namespace string `json:"radosNamespace"`
	} `json:"rbd"`
	// OldNamespace is where earlier releases kept RBD.Namespace.
	OldNamespace string `json:"radosNamespace"`
}

func (c cephCluster) namespace() string { return cmp.Or(c.RBD.Namespace, c.OldNamespace) }

// cephClusters are by clusterID.
type cephClusters map[string]cephCluster

// namespace returns the RADOS namespace of a volume or a class. As in the
// driver, the cluster's entry decides it.
func (c cephClusters) namespace(settings map[string]string) string {
	if cluster, listed := c[settings["clusterID"]]; listed {
		return cluster.namespace()
	}
	return settings["radosNamespace"]
}

// add takes the clusters of one ConfigMap.
func (c cephClusters) add(config cephConfig) error {
	var clusters []cephCluster
	if json.Unmarshal([]byte(cmp.Or(config.Data.Plain, config.Data.Rook, "[]")), &clusters) != nil {
		return errors.New("its data is not ceph-csi's list of clusters in JSON: correct it, or leave it out of the file")
	}
	for _, cluster := range clusters {
		if len(cluster.Monitors) == 0 {
			return fmt.Errorf("it gives clusterID %q no monitors: add them, or remove that entry", cluster.ID)
		}
		if other, listed := c[cluster.ID]; listed && (other.namespace() != cluster.namespace() || !slices.Equal(other.Monitors, cluster.Monitors)) {
			return fmt.Errorf("clusterID %q has two different entries: keep one", cluster.ID)
		}
		c[cluster.ID] = cluster
	}
	return nil
}

// errUnreadClusters stops what might otherwise be looked for in the wrong cluster.
var errUnreadClusters = errors.New("the ConfigMap that says what its clusterID stands for could not be read")

func (im *importer) readCephConfigs(configs []cephConfig) (items []Item) {
	clusters := cephClusters{}
	im.clusters = clusters
	for _, config := range configs {
		item := Item{Kind: kindConfig, Name: config.Metadata.path()}
		item.set(Ignored, "it only says what each clusterID stands for")
		if err := clusters.add(config); err != nil {
			item.fail(err)
			im.clusters = nil
		}
		items = append(items, item)
	}
	return items
}
