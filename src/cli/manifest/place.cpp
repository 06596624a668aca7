#include "cli/manifest/place.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "cli/spelling.hpp"

namespace tilejit::cli {

std::string Place::text() const {
  return fmt::format("{}:{}{}{}", *file_, json_->line, path_.empty() ? "" : ": ", path_);
}

void Place::reject(std::string_view reason) const { fail("{}: {}", text(), reason); }

void Place::reject_kind(std::string_view expected) const {
  std::string found = json_->kind == Json::Kind::null ? "null" : in_quotes(json_->text);
  if (json_->kind == Json::Kind::list) found = "a list";
  if (json_->kind == Json::Kind::object) found = "an object";
  reject(fmt::format("expected {}, but found {}.", expected, found));
}

std::string Place::single_value() const {
  if (json_->kind == Json::Kind::scalar) return json_->text;
  if (!is_hex()) reject_kind("a single value");
  std::string bytes;
  for (const Place& piece : member("hex").one_or_more()) {
    const std::string& digits = piece->text;
    if (piece->kind != Json::Kind::scalar || digits.size() % 2 != 0 ||
        digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
      piece.reject_kind("pairs of hexadecimal digits");
    }
    for (std::size_t i = 0; i < digits.size(); i += 2) {
      unsigned char byte = 0;
      std::from_chars(&digits[i], &digits[i + 2], byte, 16);
      bytes += static_cast<char>(byte);
    }
  }
  return bytes;
}

Place Place::at(std::size_t index) const {
  Place child(json_->items[index], *file_);
  if (json_->kind == Json::Kind::list) {
    child.path_ = fmt::format("{}[{}]", path_, index);
  } else {
    const std::string key = in_quotes(child->key);
    child.path_ = fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key.substr(1, key.size() - 2));
  }
  return child;
}

std::vector<Place> Place::one_or_more() const {
  if (json_->kind != Json::Kind::list) return {*this};
  if (json_->items.empty()) reject("the list is empty, so it would warm nothing.");
  std::vector<Place> items;
  for (std::size_t i = 0; i < json_->items.size(); ++i) items.push_back(at(i));
  return items;
}

void Place::expect_keys(std::initializer_list<const char*> valid) const {
  if (json_->kind != Json::Kind::object) reject_kind("an object");
  const std::vector<std::string> names(valid.begin(), valid.end());
  for (std::size_t i = 0; i < json_->items.size(); ++i) {
    const std::string& key = json_->items[i].key;
    if (std::ranges::count(names, key) == 0) at(i).reject(unknown("key", key, names));
  }
}

std::optional<Place> Place::find(std::string_view key) const {
  const auto found = std::ranges::find(json_->items, key, &Json::key);
  if (found == json_->items.end() || found->kind == Json::Kind::null) return std::nullopt;
  return at(static_cast<std::size_t>(found - json_->items.begin()));
}

Place Place::member(std::string_view key) const {
  std::optional<Place> found = find(key);
  if (!found) reject(fmt::format("the key '{}' is missing.", key));
  return std::move(*found);
}

}  // namespace tilejit::cli
