package blob

import (
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Options are the policy keys for storage. All but Versions are for S3; left out, the AWS variables and files apply.
type Options struct {
	S3Endpoint      config.URL     `json:"s3_endpoint"`
	Region          string         `json:"region"`
	PathStyle       *bool          `json:"path_style"`
	AccessKeyID     config.Secret  `json:"access_key_id"`
	SecretAccessKey config.Secret  `json:"secret_access_key"`
	Versions        VersionOptions `json:"versions"`
}

// VersionOptions are about the old versions of the files that keeptil deleted.
type VersionOptions struct {
	// OlderThan is how long after the delete they go. Left out, they stay.
	OlderThan *retention.Duration `json:"older_than"`
}
