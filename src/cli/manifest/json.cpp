#include "cli/manifest/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "cli/spelling.hpp"
#include "runtime/cache/manifest_text.hpp"

namespace tilejit::cli {
namespace {

/// How many characters at the front of `rest` are a comment, a no-break space, the byte-order mark of a file that was
/// appended, or DOS's end of file.
std::size_t ignored_length(std::string_view rest) {
  if (rest.starts_with('#') || rest.starts_with("//")) return std::min(rest.find('\n'), rest.size());
  if (rest.starts_with("/*")) {
    const std::size_t end = rest.find("*/", 2);
    return end == std::string_view::npos ? rest.size() + 1 : end + 2;
  }
  for (const std::string_view blank : {"\xc2\xa0", "\xef\xbb\xbf", "\x1a"}) {
    if (rest.starts_with(blank)) return blank.size();
  }
  return 0;
}

/// Overwrites what JSON itself doesn't allow with spaces, so that every value stays on its line.
void blank_out_extensions(std::string& text) {
  constexpr std::size_t none = std::string::npos;
  std::size_t last_comma = none;
  char previous = '[';
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::size_t ignored = ignored_length(std::string_view(text).substr(i));
    if (i + ignored > text.size()) return;  // The parser reports the comment that doesn't end.
    std::replace_if(
        &text[i], &text[i + ignored], [](char letter) { return letter != '\n'; }, ' ');
    const char letter = text[i];
    if (letter == ' ' || letter == '\t' || letter == '\n') continue;
    if ((letter == ']' || letter == '}') && last_comma != none) text[last_comma] = ' ';
    last_comma = letter == ',' && previous != '[' && previous != '{' ? i : none;
    previous = letter;
    if (letter != '"') continue;
    for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
  }
}

/// How far the parser has read.
struct Position {
  const char* next;
  int line = 1;  ///< Of the last character read; a line includes its end.
  bool line_ended = false;
};

/// An iterator that tells its `Position`, since the parser gives no positions.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *at; }
  bool operator==(const Cursor& other) const { return at == other.at; }
  Cursor& operator++() {
    position->line += position->line_ended ? 1 : 0;
    position->line_ended = *at == '\n';
    position->next = ++at;
    return *this;
  }

  const char* at;
  Position* position;
};

/// nlohmann's SAX interface.
class TreeBuilder {
 public:
  TreeBuilder(const std::string& file, const Position& position) : file_(file), position_(position) {}

  std::vector<Json> take() { return std::move(open_.front().value.items); }

  bool null() { return add(Json::Kind::null, "null"); }
  bool boolean(bool value) { return add(Json::Kind::scalar, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return add(Json::Kind::scalar, value == 0 ? "-0" : std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return add(Json::Kind::scalar, std::to_string(value)); }
  bool number_float(double /*value*/, std::string text) {
    std::ranges::replace(text, ',', '.');  // The parser puts in the locale's decimal point.
    return add(Json::Kind::scalar, std::move(text));
  }
  bool string(std::string& text) { return add(Json::Kind::scalar, std::move(text)); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Json::Kind::object); }
  bool start_array(std::size_t /*size*/) { return open(Json::Kind::list); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    if (!open_.back().keys.insert(name).second) reject(fmt::format("the key {} is given twice.", in_quotes(name)));
    key_ = std::move(name);
    return true;
  }

  bool parse_error(std::size_t /*offset*/, const std::string& token, const nlohmann::json::exception& error) {
    // "[id] parse error at line 1, column 2: syntax error while parsing value - invalid literal; last read: 'x'"
    std::string_view reason = error.what();
    const std::size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find("] ") + 2);
    reason = reason.substr(0, std::min(reason.find("; last read"), std::size_t{160}));
    constexpr std::size_t longest = 24;
    constexpr std::string_view line_end = "<U+000A>";  // as the parser spells it
    std::string_view shown = token;
    if (const std::size_t at = shown.rfind(line_end); at != shown.npos && !shown.ends_with(line_end))
      shown.remove_prefix(at + line_end.size());
    shown.remove_prefix(shown.size() - std::min(shown.size(), longest));
    reject(fmt::format("this isn't JSON, at {}: {}.", in_quotes(trimmed(shown)), reason));
  }

 private:
  struct Open {
    Json value;
    std::set<std::string> keys;
  };

  [[noreturn]] void reject(std::string_view reason) const { fail("{}:{}: {}", file_, position_.line, reason); }

  Json make(Json::Kind kind, std::string text) {
    if (++values_ > max_json_values) reject(fmt::format("there are more than {} values.", max_json_values));
    if (text.size() > cache::max_manifest_text) {
      reject(fmt::format("a value is longer than {} bytes.", cache::max_manifest_text));
    }
    return {kind, position_.line, std::exchange(key_, {}), std::move(text), {}};
  }

  bool add(Json::Kind kind, std::string text) {
    open_.back().value.items.push_back(make(kind, std::move(text)));
    return true;
  }

  bool open(Json::Kind kind) {
    if (open_.size() > max_json_depth) reject(fmt::format("lists and objects nest more than {} deep.", max_json_depth));
    open_.push_back({make(kind, ""), {}});
    return true;
  }

  bool close() {
    Json value = std::move(open_.back().value);
    open_.pop_back();
    open_.back().value.items.push_back(std::move(value));
    return true;
  }

  const std::string& file_;
  const Position& position_;
  std::vector<Open> open_{1};  ///< The first holds the file's values.
  std::string key_;
  std::size_t values_ = 0;
};

}  // namespace

std::vector<Json> parse_json(std::string text, const std::string& file) {
  blank_out_extensions(text);
  const char* const end = text.data() + (text.find_last_not_of(" \t\n") + 1);
  Position position{text.data()};
  TreeBuilder builder(file, position);
  while (position.next != end) {
    nlohmann::json::sax_parse(Cursor{position.next, &position}, Cursor{end, nullptr}, &builder,
                              nlohmann::json::input_format_t::json, /*strict=*/false);
  }
  return builder.take();
}

}  // namespace tilejit::cli
