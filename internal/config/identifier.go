package config

import (
	"fmt"
	"regexp"
)

// IdentifierForm is the regular expression of an identifier's name.
const IdentifierForm = `[A-Za-z_][A-Za-z0-9_-]*`

var identifierName = regexp.MustCompile(`^` + IdentifierForm + `$`)

// CheckIdentifier says what is wrong with the name of an identifier, such as email or user.
func CheckIdentifier(name string) error {
	if !identifierName.MatchString(name) {
		return fmt.Errorf("%q is no name for an identifier; use letters, digits, _ and -, and start with a letter", name)
	}
	return nil
}
