package jetstream

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// userInfo is what the server tells a user of itself.
type userInfo struct {
	// Account is empty where the user may not ask.
	Account     string
	Permissions struct {
		Publish struct{ Allow, Deny []string }
	}
}

func (u userInfo) mayPublish(subject string) bool {
	allow, deny := u.Permissions.Publish.Allow, u.Permissions.Publish.Deny
	takes := func(filter string) bool { return subjectFilter(filter).matches(subject) }
	return (len(allow) == 0 || slices.ContainsFunc(allow, takes)) && !slices.ContainsFunc(deny, takes)
}

// mostRefusals ends the probing, since the server logs each refusal.
const mostRefusals = 5

// warnOfRights names the API subjects that apply needs, and that the user may not publish to.
func (s *store) warnOfRights(ctx context.Context, run retention.Run) {
	var denied []string
	for _, api := range s.neededAPIs(ctx, run) {
		if len(denied) < mostRefusals && s.isDenied(ctx, api) {
			denied = append(denied, s.prefix+api)
		}
	}
	if len(denied) > 0 {
		run.Warnf("rights", "`apply` will fail, since this user may not publish to %s. Allow that in the user's permissions, with * for the stream to cover them all.", strings.Join(denied, ", "))
	}
}

// isDenied is false where the server cannot tell without a change.
func (s *store) isDenied(ctx context.Context, api string) bool {
	if s.user.Account != "" {
		return !s.user.mayPublish(s.prefix + api)
	}
	// The other calls need a body, so they refuse one that is not JSON. These two need none, and are never tried.
	if strings.HasPrefix(api, "STREAM.PURGE.") || strings.HasPrefix(api, "STREAM.DELETE.") {
		return false
	}
	_, err := roundTrip[struct{}](ctx, s.client, &nats.Msg{Subject: s.prefix + api, Data: []byte("{")}, replyTimeout)
	return errors.Is(err, nats.ErrPermissionViolation)
}

// neededAPIs leaves out the streams that cannot be read, which the scan reports.
func (s *store) neededAPIs(ctx context.Context, run retention.Run) (apis []string) {
	names, _ := s.streamNames(ctx)
	for _, name := range names {
		isHeld := holdsOn(run.Holds, name).Len() > 0 && !isMarker(name)
		if isHeld || s.ruleFor(name).archived() {
			apis = append(apis, "STREAM.MSG.GET."+name)
		}
		if slices.Contains(s.restoredStreams, name) {
			apis = append(apis, "STREAM.DELETE."+name)
		}
		c, _ := s.chosen(ctx, name, hasLimits)
		if c != nil && !c.Sealed {
			apis = append(apis, s.apisForLimits(ctx, run, *c)...)
		}
	}
	return storekit.Union(apis, slices.Concat(s.apisForMarkers(ctx, run), s.apisForErasure(ctx, run))...)
}

func (s *store) apisForLimits(ctx context.Context, run retention.Run, c covered) []string {
	var apis []string
	// The server counts each try as an error, so a stream that has its limits already gets none.
	if s.user.Account != "" || c.want() != c.limits() {
		apis = append(apis, "STREAM.UPDATE."+c.Name)
	}
	p, err := s.allowedLimits(ctx, run, c)
	if err == nil && p.byPurge != (limits{}) {
		apis = append(apis, "STREAM.PURGE."+c.Name)
	}
	return apis
}

func (s *store) apisForMarkers(ctx context.Context, run retention.Run) []string {
	if run.Holds.Len() == 0 {
		return nil
	}
	markers, err := s.Markers(ctx)
	marked := storekit.GroupBy(markers, func(marker retention.Marker) string { return marker.ID })
	for _, hold := range run.Holds.All() {
		if err == nil && marked[hold.ID] == nil {
			return []string{"STREAM.CREATE." + markerPrefix + hold.ID}
		}
	}
	return nil
}

func (s *store) apisForErasure(ctx context.Context, run retention.Run) (apis []string) {
	if run.Erasing.Len() == 0 || len(s.Personal) == 0 {
		return nil
	}
	f, err := s.newFinder(ctx, run, run.Erasing)
	if err != nil {
		return nil
	}
	for _, c := range f.reached() {
		api := "STREAM.MSG.DELETE."
		if c.erasesByPurge() {
			api = "STREAM.PURGE."
		}
		// A stream may be named after its person, who must get into no report.
		if f.people.Redact(c.Name) == c.Name {
			apis = append(apis, api+c.Name)
		}
	}
	return apis
}
