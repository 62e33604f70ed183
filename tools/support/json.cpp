#include "support/json.hpp"

#include <nlohmann/json.hpp>

namespace xe::tools {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_unique<Value>()) {}
Json::Json(bool value) : value_(std::make_unique<Value>(value)) {}
Json::Json(int64_t value) : value_(std::make_unique<Value>(value)) {}
Json::Json(double value) : value_(std::make_unique<Value>(value)) {}
Json::Json(const std::string& value) : value_(std::make_unique<Value>(value)) {}
Json::Json(const Json& other) : value_(std::make_unique<Value>(*other.value_)) {}
Json::~Json() = default;

Json& Json::operator=(Json other) noexcept {
  value_.swap(other.value_);
  return *this;
}

Json Json::object(std::initializer_list<std::pair<const char*, Json>> members) {
  Json made;
  *made.value_ = Value::object();
  for (const auto& [key, value] : members) made.set(key, value);
  return made;
}

Json Json::array() {
  Json made;
  *made.value_ = Value::array();
  return made;
}

Json& Json::set(const std::string& key, const Json& value) {
  (*value_)[key] = *value.value_;
  return *this;
}

Json& Json::append(const Json& value) {
  value_->push_back(*value.value_);
  return *this;
}

std::string Json::dump(bool indented) const {
  return value_->dump(indented ? 2 : -1, ' ', false, Value::error_handler_t::replace);
}

}  // namespace xe::tools
