package personal

import (
	"bytes"
	"encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
)

// MentionedInJSON is People.MentionedIn for each text and number in some JSON. An escape such as \n would otherwise join two words.
func MentionedInJSON(people retention.People, data []byte) bool {
	tokens := json.NewDecoder(bytes.NewReader(data))
	tokens.UseNumber()
	for {
		token, err := tokens.Token()
		if err != nil {
			return !json.Valid(data) && people.MentionedIn(string(data))
		}
		text, _ := token.(string)
		number, _ := token.(json.Number)
		if people.MentionedIn(text) || people.MentionedIn(string(number)) {
			return true
		}
	}
}
