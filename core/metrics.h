// What a daemon tells a monitoring system about itself. docs/monitoring.md lists the names.
#pragma once

#include <string>
#include <vector>

#include "core/histogram.h"
#include "core/result.h"

namespace stokefs {

struct Metrics {
  using Labels = std::vector<std::pair<std::string, std::string>>;
  enum class Kind : uint8_t { gauge, counter, latency };

  struct Sample {
    Kind kind;
    std::string_view name;  // Without "stokefs_".
    std::string_view help;
    Labels labels;
    double value = 0;
    const Histogram* microseconds = nullptr;
  };

  template <class Number>
  void gauge(std::string_view name, std::string_view help, Number value, Labels labels = {}) {
    samples.push_back({Kind::gauge, name, help, std::move(labels), static_cast<double>(value)});
  }

  template <class Number>
  void counter(std::string_view name, std::string_view help, Number value, Labels labels = {}) {
    samples.push_back({Kind::counter, name, help, std::move(labels), static_cast<double>(value)});
  }

  // The histogram must outlive this.
  void latency(std::string_view name, std::string_view help, const Histogram& microseconds,
               Labels labels = {}) {
    samples.push_back({Kind::latency, name, help, std::move(labels), 0, &microseconds});
  }

  std::vector<Sample> samples;
  Result<void> health;
};

}  // namespace stokefs
