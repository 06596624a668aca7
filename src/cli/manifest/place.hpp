#pragma once
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <tilejit/error.hpp>
#include <vector>

#include "cli/manifest/json.hpp"

namespace tilejit::cli {

/// A value of a manifest and where it stands, so that whatever is wrong with it is reported there.
class Place {
 public:
  Place(const Json& json, const std::string& file) : json_(&json), file_(&file) {}

  const Json* operator->() const { return json_; }

  /// "shapes.json:3: kernels[0].params.N".
  std::string text() const;
  [[noreturn]] void reject(std::string_view reason) const;

  /// Returns `work()`, and adds this place to an error that it throws.
  template <class Work>
  auto blamed_for(Work work) const {
    try {
      return work();
    } catch (const Error& error) {
      reject(error.what());
    }
  }

  bool is_null() const { return json_->kind == Json::Kind::null; }
  /// Whether it is {"hex": ...}, which stands for a string of any bytes.
  bool is_hex() const { return json_->kind == Json::Kind::object && json_->items.size() == 1 && find("hex"); }

  /// Returns `convert(text)` for a string, a number or a boolean.
  template <class Convert>
  auto read(Convert convert) const {
    const std::string value = single_value();
    return blamed_for([&] { return convert(value); });
  }

  /// Item or member number `index`.
  Place at(std::size_t index) const;
  /// A list's items, of which there must be some, or else this value alone.
  std::vector<Place> one_or_more() const;

  /// Throws unless this is an object with no other keys than `valid`.
  void expect_keys(std::initializer_list<const char*> valid) const;
  /// A key that is null counts as omitted.
  std::optional<Place> find(std::string_view key) const;
  /// Throws if it is missing.
  Place member(std::string_view key) const;

  [[noreturn]] void reject_kind(std::string_view expected) const;

 private:
  std::string single_value() const;

  const Json* json_;
  const std::string* file_;
  std::string path_;
};

}  // namespace tilejit::cli
