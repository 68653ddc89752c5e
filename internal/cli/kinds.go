package cli

import (
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/store/bucket"
	"github.com/keeptil/keeptil/internal/store/dagster"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/mongodb"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/store/sql"
)

// kinds are the stores that a policy can name.
var kinds = []config.Kind{
	lakefs.Kind,
	ducklake.Kind,
	redis.Kind,
	jetstream.Kind,
	mongodb.Kind,
	dagster.Kind,
	sql.Kind,
	bucket.Kind,
}
