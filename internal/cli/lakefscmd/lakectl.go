package lakefscmd

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
)

const lakectlEndpoint = "LAKECTL_SERVER_ENDPOINT_URL"

type lakectlFile struct {
	Credentials struct {
		Key    string `yaml:"access_key_id"`
		Secret string `yaml:"secret_access_key"`
	} `yaml:"credentials"`
	Server struct {
		Endpoint string `yaml:"endpoint_url"`
	} `yaml:"server"`
}

// readLakectl reads lakectl's settings as it does: each variable wins over the file. It returns nil if there are none.
func readLakectl() (*lakefs.Config, error) {
	home, _ := os.UserHomeDir() // without one, there is no such file
	named := os.Getenv("LAKECTL_CONFIG_FILE")
	path := cmp.Or(named, filepath.Join(cmp.Or(home, "/"), ".lakectl.yaml"))
	text, err := os.ReadFile(path)
	if err != nil && (named != "" || !errors.Is(err, fs.ErrNotExist)) {
		return nil, retention.Usagef("read lakectl's settings: %w", err)
	}
	var file lakectlFile
	if yaml.Unmarshal(text, &file) != nil { // its message could quote the secret
		return nil, retention.Usagef("%s is not the YAML that lakectl writes", path)
	}
	var values []string
	var missing []string
	for _, setting := range []struct{ variable, key, value string }{
		{lakectlEndpoint, "server.endpoint_url", file.Server.Endpoint},
		{lakefs.LakectlKey, "credentials.access_key_id", file.Credentials.Key},
		{lakefs.LakectlSecret, "credentials.secret_access_key", file.Credentials.Secret},
	} {
		value := strings.TrimSpace(cmp.Or(os.Getenv(setting.variable), setting.value))
		values = append(values, value)
		if value == "" {
			missing = append(missing, setting.variable+" (or "+setting.key+" in "+path+")")
		}
	}
	if len(missing) == len(values) {
		return nil, nil
	}
	if len(missing) > 0 {
		return nil, retention.Usagef("lakectl's settings lack %s", strings.Join(missing, " and "))
	}
	endpoint, err := config.ParseURL(values[0])
	if err != nil || lakefs.CheckEndpoint(endpoint) != nil {
		return nil, retention.Usagef("lakectl's endpoint %w", lakefs.CheckEndpoint(endpoint))
	}
	return &lakefs.Config{Endpoint: endpoint, AccessKeyID: config.Secret(values[1]), SecretAccessKey: config.Secret(values[2])}, nil
}
