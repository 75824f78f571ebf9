package manifest

import "go.yaml.in/yaml/v3"

// The kinds of object that an import reads.
const (
	kindVolume = "PersistentVolume"
	kindClaim  = "PersistentVolumeClaim"
	kindClass  = "StorageClass"
	kindSecret = "Secret"
	kindConfig = "ConfigMap"
)

// File holds the objects that [File.Read] found, in their order. Its types
// have only the fields of Kubernetes' API that an import reads.
type File struct {
	secrets     []secret
	volumes     []persistentVolume
	claims      []claim
	classes     []storageClass
	cephConfigs []cephConfig
	others      []header
}

type header struct {
	Kind     string   `yaml:"kind"`
	Metadata metadata `yaml:"metadata"`
}

type metadata struct {
	reference   `yaml:",inline"`
	Annotations map[string]string `yaml:"annotations"`
	Created     string            `yaml:"creationTimestamp"`
}

type reference struct {
	Namespace string `yaml:"namespace"`
	Name      string `yaml:"name"`
}

func (r reference) namespace() string {
	if r.Namespace == "" {
		return "default"
	}
	return r.Namespace
}

// path is NAMESPACE/NAME, or empty for no reference.
func (r reference) path() string {
	if r.Name == "" {
		return ""
	}
	return r.namespace() + "/" + r.Name
}

type secret struct {
	Metadata   metadata          `yaml:"metadata"`
	Type       string            `yaml:"type"`
	Data       map[string]string `yaml:"data"`
	StringData map[string]string `yaml:"stringData"`
}

type persistentVolume struct {
	Metadata metadata   `yaml:"metadata"`
	Spec     volumeSpec `yaml:"spec"`
	Status   struct {
		Phase string `yaml:"phase"`
	} `yaml:"status"`
}

type volumeSpec struct {
	Capacity      quantities `yaml:"capacity"`
	AccessModes   []string   `yaml:"accessModes"`
	VolumeMode    string     `yaml:"volumeMode"`
	MountOptions  []string   `yaml:"mountOptions"`
	ClaimRef      reference  `yaml:"claimRef"`
	ReclaimPolicy string     `yaml:"persistentVolumeReclaimPolicy"`
	NodeAffinity  struct {
		Required struct {
			Terms []nodeTerm `yaml:"nodeSelectorTerms"`
		} `yaml:"required"`
	} `yaml:"nodeAffinity"`

	// The classes say how the volume was made, which no longer matters.
	StorageClass    string `yaml:"storageClassName"`
	AttributesClass string `yaml:"volumeAttributesClassName"`

	RBD    *rbdSource    `yaml:"rbd"`
	Cinder *cinderSource `yaml:"cinder"`
	CSI    *csiSource    `yaml:"csi"`
	// Unknown has any other source, and misspelt fields.
	Unknown unknownFields `yaml:",inline"`
}

type unknownFields map[string]yaml.Node

type quantities struct {
	Storage string `yaml:"storage"`
}

type nodeTerm struct {
	Expressions []struct {
		Key      string   `yaml:"key"`
		Operator string   `yaml:"operator"`
		Values   []string `yaml:"values"`
	} `yaml:"matchExpressions"`
}

type rbdSource struct {
	Monitors  []string      `yaml:"monitors"`
	Pool      string        `yaml:"pool"`
	Image     string        `yaml:"image"`
	User      string        `yaml:"user"`
	Keyring   string        `yaml:"keyring"`
	SecretRef reference     `yaml:"secretRef"`
	FSType    string        `yaml:"fsType"`
	ReadOnly  bool          `yaml:"readOnly"`
	Unknown   unknownFields `yaml:",inline"`
}

type cinderSource struct {
	VolumeID  string        `yaml:"volumeID"`
	SecretRef reference     `yaml:"secretRef"`
	FSType    string        `yaml:"fsType"`
	ReadOnly  bool          `yaml:"readOnly"`
	Unknown   unknownFields `yaml:",inline"`
}

type csiSource struct {
	Driver           string            `yaml:"driver"`
	VolumeHandle     string            `yaml:"volumeHandle"`
	Attributes       map[string]string `yaml:"volumeAttributes"`
	AttachSecret     reference         `yaml:"controllerPublishSecretRef"`
	StageSecret      reference         `yaml:"nodeStageSecretRef"`
	PublishSecret    reference         `yaml:"nodePublishSecretRef"`
	ExpandSecret     reference         `yaml:"controllerExpandSecretRef"`
	NodeExpandSecret reference         `yaml:"nodeExpandSecretRef"`
	FSType           string            `yaml:"fsType"`
	ReadOnly         bool              `yaml:"readOnly"`
	Unknown          unknownFields     `yaml:",inline"`
}

type claim struct {
	Metadata metadata `yaml:"metadata"`
	Spec     struct {
		VolumeName string `yaml:"volumeName"`
		Selector   struct {
			Labels      map[string]string `yaml:"matchLabels"`
			Expressions []yaml.Node       `yaml:"matchExpressions"`
		} `yaml:"selector"`
	} `yaml:"spec"`
}

type storageClass struct {
	Metadata          metadata          `yaml:"metadata"`
	Provisioner       string            `yaml:"provisioner"`
	Parameters        map[string]string `yaml:"parameters"`
	MountOptions      []string          `yaml:"mountOptions"`
	ReclaimPolicy     string            `yaml:"reclaimPolicy"`
	AllowedTopologies []yaml.Node       `yaml:"allowedTopologies"`
}
