package finding

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Clean escapes whatever a terminal would act on or hide: control characters, line ends,
// direction overrides and invalid UTF-8.
func Clean(text string) string {
	var clean strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && r != utf8.RuneError {
			clean.WriteRune(r)
		} else {
			clean.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return clean.String()
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// Quote makes text one word for a POSIX shell.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(Clean(text), "'", `'\''`) + "'"
}

// Command returns a shell command in which each word is quoted.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// Excerpt shortens text that came from elsewhere.
func Excerpt(text string) string {
	const limit = 400
	if text = strings.TrimSpace(text); utf8.RuneCountInString(text) > limit {
		return string([]rune(text)[:limit]) + "..."
	}
	return text
}

// List names the first few items and counts the rest.
func List(items []string) string {
	const limit = 5
	if len(items) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), len(items)-limit)
	}
	return strings.Join(items, ", ")
}

// Count writes a number with its noun, as in "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
