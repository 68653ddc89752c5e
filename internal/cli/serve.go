package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/server"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

const servePoll = time.Second

// serveOptions are what differs between `serve` and `demo --serve`.
type serveOptions struct {
	listen policy.ListenAddress
	// tokens are added to the policy's.
	tokens []policy.Token
	// hangups is nil for the demo, which ends with its terminal.
	hangups chan os.Signal
	// announce is called once the address takes connections.
	announce func(url string) error
}

func (a *app) serveCommand() *cobra.Command {
	how := serveOptions{announce: func(url string) error {
		if a.JSON {
			return a.Emit(map[string]string{"url": url})
		}
		a.Say("Serving on %s", url)
		return nil
	}}
	cmd := &cobra.Command{
		Use: "serve", Short: "Run the policy on its schedule, with a web page, an API and metrics", Args: cobra.NoArgs,
		Example: "  keeptil serve\n  keeptil serve --listen :8737 --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			how.hangups = make(chan os.Signal, 1)
			signal.Notify(how.hangups, syscall.SIGHUP)
			defer signal.Stop(how.hangups)
			return a.serve(cmd.Context(), how)
		},
	}
	listenFlag(cmd, &how.listen, "listen on `HOST:PORT` (default: the policy's serve.listen, else "+policy.DefaultListen+")")
	return cmd
}

func listenFlag(cmd *cobra.Command, into *policy.ListenAddress, usage string) {
	cmdkit.SingleFlag(cmd, "listen", usage, func(text string) error { return into.UnmarshalText([]byte(text)) })
}

func (a *app) serve(ctx context.Context, how serveOptions) error {
	p, err := a.Policy()
	if err != nil {
		return err
	}
	p.Serve.Tokens = append(p.Serve.Tokens, how.tokens...)
	options := server.Options{
		Listen: cmp.Or(how.listen, p.Serve.Listen), Reload: how.hangups, Tables: lakeTables, ReadersBlock: isDuckDBFile, Poll: servePoll,
		Log: slog.New(slog.NewTextHandler(a.Stderr, nil)),
		Load: func() (*policy.Policy, error) {
			p, err := policy.Load(a.File, kinds, os.LookupEnv)
			if err == nil {
				p.Serve.Tokens = append(p.Serve.Tokens, how.tokens...)
			}
			return p, err
		},
	}
	if a.JSON {
		options.Log = slog.New(slog.NewJSONHandler(a.Stderr, nil))
	} else {
		a.warnOfBreaches(p)
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		options.Engine = e
		s, err := server.New(ctx, options)
		if err != nil {
			return err
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", string(options.Listen))
		if err != nil {
			return fmt.Errorf("%w; choose another address with --listen", err)
		}
		if err := how.announce("http://" + listener.Addr().String() + "/"); err != nil {
			return errors.Join(err, listener.Close())
		}
		return s.Run(ctx, listener)
	})
}

// isDuckDBFile picks the stores that no writer can open beside a reader.
func isDuckDBFile(store policy.Store) bool {
	lake, ok := store.Config.(*ducklake.Config)
	return ok && lake.Catalog.File != "" && lake.Catalog.Dialect != sqldb.SQLite
}

func lakeTables(ctx context.Context, store policy.Store) (tables []server.Table, err error) {
	config, ok := store.Config.(*ducklake.Config)
	if !ok {
		return nil, nil
	}
	lake, err := config.OpenLake(ctx, false)
	if err != nil {
		return nil, err
	}
	infos, err := lake.TableInfo(ctx, "", "")
	for _, t := range infos {
		tables = append(tables, server.Table{Name: t.Schema + "." + t.Name, Files: t.Files + t.DeleteFiles, Bytes: t.Bytes + t.DeleteFileBytes})
	}
	return tables, errors.Join(err, lake.Close())
}
