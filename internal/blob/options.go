package blob

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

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

// Check refuses the keys that apply to none of the places, since whoever wrote them expects them to have an effect.
func (o Options) Check(places ...Place) error {
	isInS3 := slices.ContainsFunc(places, func(p Place) bool { return p.Scheme == "s3" })
	isInCloud := slices.ContainsFunc(places, func(p Place) bool { return !p.IsLocal() })
	s3Keys := o.s3Keys()
	switch {
	case len(places) == 0:
		return nil
	case !isInS3 && len(s3Keys) > 0:
		return fmt.Errorf("remove %s, which only S3 takes: %s %s", strings.Join(s3Keys, ", "), places[0], howReached[places[0].Scheme])
	case !isInCloud && o.Versions.OlderThan != nil:
		return fmt.Errorf("remove versions: %s is a directory, which has none", places[0])
	case (o.AccessKeyID == "") != (o.SecretAccessKey == ""):
		return errors.New("needs both access_key_id and secret_access_key, or neither")
	}
	return nil
}

var howReached = map[string]string{
	"":       "is a directory",
	"gs":     "is in GCS, which takes Google's application default credentials",
	"azblob": "is in Azure, which takes the AZURE_STORAGE variables or Azure's default credential",
}

// s3Keys names the keys for S3 that are set.
func (o Options) s3Keys() []string {
	isSet := map[string]bool{
		"s3_endpoint":       !o.S3Endpoint.IsZero(),
		"region":            o.Region != "",
		"path_style":        o.PathStyle != nil,
		"access_key_id":     o.AccessKeyID != "",
		"secret_access_key": o.SecretAccessKey != "",
	}
	maps.DeleteFunc(isSet, func(_ string, set bool) bool { return !set })
	return slices.Sorted(maps.Keys(isSet))
}

// CheckEndpoint refuses an r2:// address with no endpoint. It would reach the bucket of that name at Amazon, which is someone else's.
func (o Options) CheckEndpoint(address string) error {
	isR2 := strings.HasPrefix(strings.ToLower(strings.TrimSpace(address)), "r2://")
	if isR2 && o.S3Endpoint.IsZero() && os.Getenv("AWS_ENDPOINT_URL_S3")+os.Getenv("AWS_ENDPOINT_URL") == "" {
		return errors.New("an r2:// address needs s3_endpoint or AWS_ENDPOINT_URL, such as https://ACCOUNT.r2.cloudflarestorage.com")
	}
	return nil
}
