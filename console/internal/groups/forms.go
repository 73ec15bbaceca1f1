package groups

import (
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/input"
)

// forms has the changes' names as they are shown. In addresses they are in lower case.
var forms = []string{"Pause", "Resume", "Limit", "Skip", "Rewind"}

type formView struct {
	Name, Form, Verb string
	Forms            []web.Link
	Topics           []string
	// Topic, Partition and Offset are filled in from the address.
	Topic, Partition, Offset string
}

func formLinks(group string) (links []web.Link) {
	for _, verb := range forms {
		links = append(links, web.Link{Text: verb, URL: web.URL("steer", "name", group, "form", strings.ToLower(verb))})
	}
	return links
}

// showForm gives each form a page of its own, which no refresh disturbs.
func (s *Section) showForm(r *web.Request) error {
	if !r.User.Act {
		return web.Forbidden("You may look, but not act here. Ask whoever runs the console for that right.")
	}
	i := slices.IndexFunc(forms, func(verb string) bool { return strings.ToLower(verb) == r.Param("form") })
	if i < 0 {
		return web.NotFound("There is no such form. Choose one on the group's page.")
	}
	reading, err := s.read(r)
	if err != nil {
		return err
	}
	name := r.Param("name")
	frame := web.Frame{Title: "Steer " + name, Section: menu, Trail: []web.Link{listLink, groupLink(name)}}
	if !reading.Ready() {
		return r.Loading(frame, "group "+name)
	}
	return s.formPage.Render(r, frame, formView{
		Name: name, Form: r.Param("form"), Verb: forms[i], Forms: formLinks(name), Topics: reading.Value.topics,
		Topic: r.Param("topic"), Partition: r.Param("partition"), Offset: r.Param("offset"),
	})
}

// scopeOf reads the group from a change's address, and the topic and the partitions from its form.
func scopeOf(r *web.Request) (control.Scope, error) {
	scope, list := control.Scope{Group: r.Param("name"), Topic: r.Field("topic")}, r.Field("partitions")
	switch {
	case scope.Group == "":
		return scope, web.Invalid("The address names no group.")
	case list == "":
		return scope, nil
	case scope.Topic == "":
		return scope, web.Invalid("Partitions need a Topic: choose one, or leave Partitions empty for the whole group.")
	}
	var ok bool
	scope.Partitions, ok = groupinfo.ParsePartitions(strings.Join(strings.Fields(strings.ReplaceAll(list, ",", " ")), ","))
	if !ok {
		return scope, web.Invalid("Partitions %q is not a list of numbers, such as 3 or 0, 1, 4.", list)
	}
	return scope, nil
}

// spanOf reads a length of time, and returns zero for an empty field. label is the field's on the page.
func spanOf(r *web.Request, field, label string) (time.Duration, error) {
	if r.Field(field) == "" {
		return 0, nil
	}
	length, err := input.Span(r.Field(field))
	if err != nil {
		return 0, web.Invalid("%s cannot be %q: %v.", label, r.Field(field), err)
	}
	return length, nil
}
