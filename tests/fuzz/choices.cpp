#include "fuzz/choices.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/math.hpp"

namespace tilejit::fuzz {
namespace {

std::int64_t size_of(const Record& record) {
  constexpr int per_answer = 64;
  std::int64_t size = std::accumulate(record.answers.begin(), record.answers.end(), 0);
  size += std::int64_t{per_answer} * count_of(record.answers);
  for (const Record& part : record.parts) size += size_of(part);
  return size;
}

/// Breadth first, since dropping a large part saves the most.
std::vector<Record*> nodes_of(Record& root) {
  std::vector<Record*> nodes{&root};
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    for (Record& part : nodes[next]->parts) nodes.push_back(&part);
  }
  return nodes;
}

std::vector<Record> simpler_forms(const Record& node) {
  std::vector<Record> forms{Record{}};
  for (int at = 0; at < count_of(node.parts); ++at) {
    forms.push_back(node);
    forms.back().parts.erase(forms.back().parts.begin() + at);
    forms.push_back(node.parts[at]);
  }
  for (int at = 0; at < count_of(node.answers); ++at) {
    const int answer = node.answers[at];
    int tried = -1;
    for (const int smaller : {0, answer / 2, answer - 1}) {
      if (smaller <= tried || smaller >= answer) continue;
      forms.push_back(node);
      forms.back().answers[at] = tried = smaller;
    }
  }
  return forms;
}

}  // namespace

Choices::Part::Part(Choices& choices) : frames_(choices.frames_) {
  const Frame& parent = frames_.back();
  const std::size_t next = parent.made.parts.size();
  const bool is_recorded = parent.replayed != nullptr && next < parent.replayed->parts.size();
  frames_.push_back({is_recorded ? &parent.replayed->parts[next] : nullptr});
}

Choices::Part::~Part() {
  Record made = std::move(frames_.back().made);
  frames_.pop_back();
  frames_.back().made.parts.push_back(std::move(made));
}

int Choices::replay(int count) const {
  const auto& [replayed, made] = frames_.back();
  const std::size_t next = made.answers.size();
  return replayed != nullptr && next < replayed->answers.size() ? std::min(replayed->answers[next], count - 1) : 0;
}

int Choices::below(int count) {
  return frames_.back().made.answers.emplace_back(random_ ? draw(count) : replay(count));
}

int Choices::weighted(const std::vector<int>& weights) {
  int chosen = 0;
  if (random_) {
    for (int rest = draw(std::reduce(weights.begin(), weights.end())); rest >= weights[chosen]; ++chosen) {
      rest -= weights[chosen];
    }
  } else if (chosen = replay(count_of(weights)); weights[chosen] == 0) {
    for (chosen = 0; weights[chosen] == 0;) ++chosen;
  }
  return frames_.back().made.answers.emplace_back(chosen);
}

void Choices::repeat(int most, const std::function<void()>& body) {
  const Part list(*this);
  const Record* replayed = frames_.back().replayed;
  int count = replayed != nullptr ? std::clamp(count_of(replayed->parts), 1, most) : 1;
  while (random_ && count < most && draw(5) < 2) ++count;
  for (; count > 0; --count) {
    const Part item(*this);
    body();
  }
}

Record shrink(Record record, const std::function<std::optional<Record>(const Record&)>& still_fails, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  const auto improve = [&](std::size_t node) {
    for (const Record& form : simpler_forms(*nodes_of(record)[node])) {
      if (std::chrono::steady_clock::now() >= deadline) break;
      Record candidate = record;
      *nodes_of(candidate)[node] = form;
      if (auto used = still_fails(candidate); used && size_of(*used) < size_of(record)) {
        record = std::move(*used);
        return true;
      }
    }
    return false;
  };
  for (bool improved = true; improved;) {
    improved = false;
    for (std::size_t node = 0; node < nodes_of(record).size();) {
      if (improve(node)) {
        improved = true;
      } else {
        ++node;
      }
    }
  }
  return record;
}

}  // namespace tilejit::fuzz
