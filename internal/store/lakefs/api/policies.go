package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// Statement is a part of one of a user's policies.
type Statement struct {
	Effect  string   `json:"effect"`
	Actions []string `json:"action"`
	// Resource is one ARN, or a JSON list of them.
	Resource  string                     `json:"resource"`
	Condition map[string]json.RawMessage `json:"condition"`
}

// Policies are the statements that apply to one user.
type Policies []Statement

// OwnPolicies returns those of the key's user. Only a server with role-based access control tells, and only to a user with auth:ReadUser.
func (c *Client) OwnPolicies(ctx context.Context) (Policies, error) {
	var current struct {
		User struct {
			ID string `json:"id"`
		} `json:"user"`
	}
	if err := c.get(ctx, "/user", nil, &current); err != nil {
		return nil, err
	}
	if current.User.ID == "" {
		return nil, errors.New("lakeFS does not say whose key this is")
	}
	type policy struct {
		Statements []Statement `json:"statement"`
	}
	var all Policies
	for p, err := range list[policy](ctx, c, "/auth/users/"+url.PathEscape(current.User.ID)+"/policies", url.Values{"effective": {"true"}}) {
		if err != nil {
			return nil, err
		}
		for _, s := range p.Statements {
			s.Resource = strings.ReplaceAll(s.Resource, "${user}", current.User.ID)
			all = append(all, s)
		}
	}
	return all, nil
}

// Refuse reports whether the server will surely refuse an action on a resource, such as repository/NAME/branch/main.
func (p Policies) Refuse(action, resource string) bool {
	matches := func(g retention.Glob) bool { return g.Match(resource) }
	return p.refuse(action, matches, matches)
}

// RefuseUnder is Refuse for all the resources that start with a prefix.
func (p Policies) RefuseUnder(action, prefix string) bool {
	allowsSome := func(g retention.Glob) bool { return g.MayMatchUnder(prefix) }
	deniesAll := func(g retention.Glob) bool { return g.Match(prefix) && strings.HasSuffix(g.String(), "*") }
	return p.refuse(action, allowsSome, deniesAll)
}

// refuse lets a deny win, as lakeFS does. Only the server can test a condition, so one is taken to be in the user's favour.
func (p Policies) refuse(action string, allows, denies func(retention.Glob) bool) bool {
	allowed := false
	for _, s := range p {
		if !anyWildcard(s.Actions, func(g retention.Glob) bool { return g.Match(action) }) {
			continue
		}
		if s.Effect != "deny" {
			allowed = allowed || anyWildcard(s.resources(), allows)
		} else if len(s.Condition) == 0 && anyWildcard(s.resources(), denies) {
			return true
		}
	}
	return !allowed
}

// resources returns the statement's patterns for repositories and what is in them, without the start of their ARNs.
func (s Statement) resources() (patterns []string) {
	var arns []string
	if json.Unmarshal([]byte(s.Resource), &arns) != nil {
		arns = []string{s.Resource}
	}
	for _, arn := range arns {
		fields := strings.SplitN(arn, ":", 6) // arn:lakefs:SERVICE:REGION:ACCOUNT:RESOURCE
		if arn == "*" || len(fields) == 6 && fields[2] == "fs" && fields[4] == "" {
			patterns = append(patterns, fields[len(fields)-1])
		}
	}
	return patterns
}

// onlyWildcards makes a glob of one of lakeFS's patterns, in which only * and ? are special.
var onlyWildcards = strings.NewReplacer(`\`, `\\`, `[`, `\[`)

func anyWildcard(patterns []string, test func(retention.Glob) bool) bool {
	for _, pattern := range patterns {
		g, err := retention.ParseGlob(onlyWildcards.Replace(pattern))
		if err == nil && test(g) {
			return true
		}
	}
	return false
}
