// JSON output. Only json.cpp sees the whole of nlohmann-json, which is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>

namespace xe::tools {

class Json {
 public:
  Json();  // null
  Json(bool value);
  Json(int64_t value);
  Json(double value);
  Json(const std::string& value);
  Json(const char* value) : Json(std::string(value)) {}
  template <std::integral Number>
  Json(Number value) : Json(static_cast<int64_t>(value)) {}
  Json(const Json& other);
  Json& operator=(Json other) noexcept;
  ~Json();

  // Members keep their order.
  static Json object(std::initializer_list<std::pair<const char*, Json>> members = {});
  static Json array();

  Json& set(const std::string& key, const Json& value);
  Json& append(const Json& value);

  // On one line, unless indented. Bytes that are not UTF-8 are replaced.
  std::string dump(bool indented = false) const;

 private:
  std::unique_ptr<nlohmann::ordered_json> value_;
};

}  // namespace xe::tools
