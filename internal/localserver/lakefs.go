package localserver

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// LakeFS describes a lakeFS server that keeps all it has in one folder.
type LakeFS struct {
	Program, Dir, Port string
	// Key and Secret are its one user's.
	Key, Secret string
	// Settings are further keys of its configuration, dotted. They can replace the local blockstore.
	Settings map[string]string
}

// Endpoint is the server's URL.
func (l LakeFS) Endpoint() string { return "http://" + Host + ":" + l.Port }

// Root is the folder of its local blockstore.
func (l LakeFS) Root() string { return filepath.Join(l.Dir, "block") }

// Start runs the server with its statistics, update check and security check off.
func (l LakeFS) Start(ctx context.Context) (*Server, error) {
	settings := map[string]string{
		"listen_address": Host + ":" + l.Port, "logging.level": "WARN", "logging.audit_log_level": "NONE",
		"stats.enabled": "false", "email_subscription.enabled": "false", "security.check_latest_version": "false", "security.audit_check_url": "",
		"database.type": "local", "database.local.path": filepath.Join(l.Dir, "metadata"), "committed.local_cache.dir": filepath.Join(l.Dir, "cache"),
		"blockstore.type": "local", "blockstore.local.path": l.Root(), "blockstore.signing.secret_key": l.Secret, "auth.encrypt.secret_key": l.Secret,
		"installation.user_name": "admin", "installation.access_key_id": l.Key, "installation.secret_access_key": l.Secret,
	}
	maps.Copy(settings, l.Settings)
	text, err := json.MarshalIndent(settings, "", "  ")
	if err != nil {
		return nil, err
	}
	config := filepath.Join(l.Dir, "lakefs.yaml")
	if err := os.WriteFile(config, text, 0o600); err != nil {
		return nil, err
	}
	// The user's own LAKEFS_ variables would win over the file, and could point the server at real data. Empty ones are ignored.
	env := []string{"AWS_EC2_METADATA_DISABLED=true"}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "LAKEFS_") {
			env = append(env, name+"=")
		}
	}
	return Start(ctx, Spec{Program: l.Program, Args: []string{"run", "--config", config}, Env: env, Dir: l.Dir, Ready: Listening(l.Port)})
}
