package packages

import (
	"bytes"
	"regexp/syntax"
	"unicode/utf8"
)

// matchWhole reports whether an RE2 pattern matches all of the text.
//
// Package regexp compiles a copy of x for each round of x{1000}, so that a pattern of 256 characters
// can take it over 60 MiB. This runs the same automaton on the syntax tree, with a byte for each state.
func matchWhole(pattern, text string) (bool, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return false, err
	}
	root := newTerm(parsed)
	m := matcher{reached: make([]byte, root.states), next: make([]byte, root.states)}
	for previous, first := rune(-1), true; ; previous, first = m.char, false {
		var width int
		if m.char, width = utf8.DecodeRuneInString(text); width == 0 {
			m.char = -1
		}
		m.context = syntax.EmptyOpContext(previous, m.char)
		if ends := m.step(root, 0, first, true); width == 0 {
			return ends, nil
		}
		text, m.reached, m.next = text[width:], m.next, m.reached
		clear(m.next)
	}
}

// term is a part of a pattern. It has a state for each character that it has when written out in full.
type term struct {
	op     syntax.Op
	parts  []*term
	states int
	// chars are what the states of a literal or a class accept.
	chars []syntax.Inst
	// A repetition has so many copies of its part, of which the first few are required. The last may loop.
	copies, required int
	loops            bool
}

var assertions = map[syntax.Op]syntax.EmptyOp{
	syntax.OpEmptyMatch: 0,
	syntax.OpBeginLine:  syntax.EmptyBeginLine, syntax.OpEndLine: syntax.EmptyEndLine,
	syntax.OpBeginText: syntax.EmptyBeginText, syntax.OpEndText: syntax.EmptyEndText,
	syntax.OpWordBoundary: syntax.EmptyWordBoundary, syntax.OpNoWordBoundary: syntax.EmptyNoWordBoundary,
}

func newTerm(re *syntax.Regexp) *term {
	t := &term{op: re.Op}
	for _, sub := range re.Sub {
		part := newTerm(sub)
		t.parts, t.states = append(t.parts, part), t.states+part.states
	}
	repeat := func(least, most int) {
		t.op, t.required, t.loops, t.copies = syntax.OpRepeat, least, most < 0, most
		if t.loops {
			t.copies = max(least, 1)
		}
		t.states *= t.copies
	}
	accept := func(runes []rune, flags syntax.Flags) {
		t.op, t.states, t.chars = syntax.OpLiteral, t.states+1, append(t.chars, syntax.Inst{Rune: runes, Arg: uint32(flags)})
	}
	switch re.Op {
	case syntax.OpLiteral:
		for i := range re.Rune {
			accept(re.Rune[i:i+1], re.Flags)
		}
	case syntax.OpCharClass, syntax.OpNoMatch:
		accept(re.Rune, 0)
	case syntax.OpAnyChar:
		accept([]rune{0, utf8.MaxRune}, 0)
	case syntax.OpAnyCharNotNL:
		accept([]rune{0, '\n' - 1, '\n' + 1, utf8.MaxRune}, 0)
	case syntax.OpStar:
		repeat(0, -1)
	case syntax.OpPlus:
		repeat(1, -1)
	case syntax.OpQuest:
		repeat(0, 1)
	case syntax.OpRepeat:
		repeat(re.Min, re.Max)
	}
	return t
}

// matcher is at one position of the text.
type matcher struct {
	// char is the one that follows, or -1.
	char    rune
	context syntax.EmptyOp
	// reached has a 1 for each state that accepted the character before, and next for each that accepts char.
	reached, next []byte
}

// step reports whether a match of the term, whose states start at the offset, can end here. It
// follows one that starts here if enter is set, and those that started earlier if resume is.
func (m *matcher) step(t *term, offset int, enter, resume bool) (ends bool) {
	resume = resume && bytes.IndexByte(m.reached[offset:offset+t.states], 1) >= 0
	if !enter && !resume {
		return false
	}
	switch t.op {
	case syntax.OpLiteral:
		for i := range t.chars {
			if enter && t.chars[i].MatchRune(m.char) {
				m.next[offset+i] = 1
			}
			enter = resume && m.reached[offset+i] == 1
		}
		return enter
	case syntax.OpConcat, syntax.OpCapture:
		for _, part := range t.parts {
			enter, offset = m.step(part, offset, enter, resume), offset+part.states
		}
		return enter
	case syntax.OpAlternate:
		for _, part := range t.parts {
			ends, offset = m.step(part, offset, enter, resume) || ends, offset+part.states
		}
		return ends
	case syntax.OpRepeat:
		return m.stepRepeat(t, offset, enter, resume)
	}
	return assertions[t.op]&^m.context == 0
}

func (m *matcher) stepRepeat(t *term, offset int, enter, resume bool) (ends bool) {
	part := t.parts[0]
	for i := range t.copies {
		ends = ends || (enter && i >= t.required)
		entered := enter
		enter = m.step(part, offset+i*part.states, entered, resume)
		if t.loops && i == t.copies-1 && enter && !entered {
			m.step(part, offset+i*part.states, true, false)
		}
	}
	return ends || enter
}
