// JSON objects of which no member may go unread, since it might change the result.
#pragma once
#include <fmt/format.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <string>

namespace engine {

using Json = nlohmann::json;

template <class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> format, Values&&... values) {
  throw std::runtime_error(fmt::format(format, std::forward<Values>(values)...));
}

/// `where` names the text in errors.
Json parse_json(std::string_view text, const std::string& where);
Json read_json(const std::filesystem::path& path);

/// A member that is null counts as missing.
class Fields {
 public:
  Fields(Json object, std::string where);

  bool has(const std::string& name) const { return object_.contains(name) && !object_[name].is_null(); }
  /// For the few that transformers reads as off if null, and as on if missing.
  bool is_null(const std::string& name) const { return object_.contains(name) && !has(name); }

  template <class Value>
  Value get(const std::string& name) {
    if (!has(name)) fail("{} lacks {}.", where_, name);
    read_.insert(name);
    const Json& given = object_[name];
    try {
      // Converting back shows a fraction or an overflow that an integer has lost.
      if (Json(given.get<Value>()) == given) return given.get<Value>();
    } catch (const Json::type_error&) {  // NOLINT(bugprone-empty-catch): the message below names the member.
    }
    refuse(name, "of another type");
  }
  template <class Value>
  Value get(const std::string& name, const Value& usual) {
    return has(name) ? get<Value>(name) : usual;
  }
  /// A positive one; without `usual`, it is required.
  int count(const std::string& name, int usual = 0);
  Fields child(const std::string& name) { return {get(name, Json::object()), where_ + "'s " + name}; }

  /// If it is there, it must have this value.
  void require(const std::string& name, const Json& value);
  void ignore(std::initializer_list<const char*> names) { read_.insert(names.begin(), names.end()); }
  /// Throws for a member that was neither read nor ignored, unless it is false or its name starts with _.
  void refuse_rest() const;
  [[noreturn]] void refuse(const std::string& name, std::string_view rule) const;

 private:
  Json object_;
  std::string where_;
  std::set<std::string> read_;
};

}  // namespace engine
