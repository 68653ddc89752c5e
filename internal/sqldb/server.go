package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
)

const connectTimeout = 15 * time.Second

// DialectOf tells a server's dialect from its URL, which may name a SQLAlchemy driver: postgresql+psycopg2://.
func DialectOf(address config.URL) (Dialect, error) {
	scheme, _, _ := strings.Cut(address.Scheme(), "+")
	switch scheme {
	case "postgres", "postgresql":
		return Postgres, nil
	case "mysql", "mariadb":
		return MySQL, nil
	}
	return "", errors.New("the URL must start with postgres:// or mysql://")
}

// OpenServer connects to PostgreSQL or MySQL. The session is in UTC, whatever the server or the URL says.
func OpenServer(ctx context.Context, address config.URL) (*DB, error) {
	return OpenSlowServer(ctx, address, 0)
}

// OpenSlowServer is OpenServer for statements that may be silent for longer than stall.Limit, by up to extra.
func OpenSlowServer(ctx context.Context, address config.URL, extra time.Duration) (*DB, error) {
	dialect, err := DialectOf(address)
	if err != nil {
		return nil, err
	}
	open := openPostgres
	if dialect == MySQL {
		open = openMySQL
	}
	db, err := open(address, stall.Limit()+extra)
	if err != nil {
		return nil, err
	}
	return Connect(ctx, db, dialect, address.String())
}

// PostgresSession is PostgresConfig with the settings that all our connections have. silence bounds the wait for an answer.
func PostgresSession(address config.URL, silence time.Duration) (*pgx.ConnConfig, error) {
	config, err := PostgresConfig(address)
	if err != nil {
		return nil, err
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return stall.Conn(conn, silence), nil
	}
	for name := range config.RuntimeParams {
		if strings.EqualFold(name, "timezone") {
			delete(config.RuntimeParams, name)
		}
	}
	config.RuntimeParams["timezone"] = "UTC"
	fallbackName := take(config, "fallback_application_name")
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], fallbackName, "keeptil")
	return config, nil
}

func openPostgres(address config.URL, silence time.Duration) (*sql.DB, error) {
	config, err := PostgresSession(address, silence)
	if err != nil {
		return nil, err
	}
	// Most statements carry their own id lists, so caching them would only fill the server's memory.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	return stdlib.OpenDB(*config, stdlib.OptionAfterConnect(checkSearchPath)), nil
}

var (
	searchPathOption = regexp.MustCompile(`(?i)^.*search[_-]path=((?:\\.|\S)+)`)
	pathSpelling     = strings.NewReplacer(`"`, "", `\`, "", " ", "")
)

// checkSearchPath refuses a connection that is not in the schema that the URL names. A pooler can be
// set to drop that parameter without a word, and we would then delete from another schema's tables.
func checkSearchPath(ctx context.Context, conn *pgx.Conn) error {
	parameters := conn.Config().RuntimeParams
	wanted := parameters["search_path"]
	option := searchPathOption.FindStringSubmatch(parameters["options"])
	if wanted == "" && option != nil {
		wanted = option[1]
	}
	if wanted == "" {
		return nil
	}
	var got string
	err := conn.QueryRow(ctx, "SHOW search_path").Scan(&got)
	if err == nil && pathSpelling.Replace(got) != pathSpelling.Replace(wanted) {
		err = fmt.Errorf("the connection's search_path is %s and not %s, as when a pooler drops it; connect directly, or set it with ALTER ROLE", got, wanted)
	}
	if err != nil {
		return errors.Join(err, conn.Close(ctx))
	}
	return nil
}

func openMySQL(address config.URL, silence time.Duration) (*sql.DB, error) {
	config, err := MySQLConfig(address)
	if err != nil {
		return nil, err
	}
	if config.Params == nil {
		config.Params = map[string]string{}
	}
	config.Params["time_zone"] = "'+00:00'"
	config.ParseTime = true
	config.Loc = time.UTC
	config.Logger = &mysql.NopLogger{}
	config.Timeout = cmp.Or(config.Timeout, connectTimeout)
	config.ReadTimeout = cmp.Or(config.ReadTimeout, silence)
	config.WriteTimeout = cmp.Or(config.WriteTimeout, silence)
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Contended marks err as transient if a lock timeout, a deadlock or a serialisation failure caused it.
// Use it on the error of a whole transaction, which was then rolled back.
func Contended(err error) error {
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && (pg.Code == "40001" || pg.Code == "40P01" || pg.Code == "55P03") {
		return retention.Transient(err)
	}
	if my, ok := errors.AsType[*mysql.MySQLError](err); ok && (my.Number == 1205 || my.Number == 1213) {
		return retention.Transient(err)
	}
	return err
}
