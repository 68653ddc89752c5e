package folder

import (
	"context"
	"os"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/config"
)

func discover(_ context.Context, address string, _ config.Environment) ([]config.Draft, error) {
	if _, err := os.Stat(filepath.Join(address, "identity")); err != nil {
		return nil, nil //nolint:nilerr // it is of another kind
	}
	text := "path: " + config.Quote(address) + "\nolder_than: 30d\npassword: ${FOLDER_PASSWORD}\n" + config.Guess + "ordered: true\n"
	return []config.Draft{{Name: "files", Text: text, Variables: []string{"FOLDER_PASSWORD"}}}, nil
}
