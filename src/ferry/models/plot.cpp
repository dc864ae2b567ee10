#include <ferry/models/plot.h>
#include <ferry/models/translate.h>
#include <utf8proc.h>

#include <cmath>
#include <format>

namespace ferry::models {
namespace {

constexpr double font_size = 13;
constexpr std::string_view blue = "#1f5fa8";
constexpr std::string_view orange = "#d9730d";

/// `text` as XML character data. Characters that XML forbids become U+FFFD.
std::string escaped(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::string_view c = take_character(text);
    const bool forbidden = static_cast<unsigned char>(c[0]) < ' ' || c == "\uFFFE" || c == "\uFFFF";
    safe += c == "&" ? "&amp;" : c == "<" ? "&lt;" : c == ">" ? "&gt;" : forbidden ? "\uFFFD" : c;
  }
  return safe;
}

class Svg {
 public:
  Svg(double width, double height) {
    add(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" )"
        R"(viewBox="0 0 {0:.0f} {1:.0f}" font-family="sans-serif" font-size="{2}" fill="#222">)",
        width, height, font_size);
    add(R"(<rect width="100%" height="100%" fill="white"/>)");
  }

  template <class... Values>
  void add(std::format_string<Values...> element, Values&&... values) {
    document_ += std::format(element, std::forward<Values>(values)...) + '\n';
  }

  /// Text whose start, middle or end lies at the point, and is turned about it.
  void label(double x, double y, std::string_view anchor, std::string_view text, int degrees = 0) {
    add(R"svg(<text transform="translate({:.1f} {:.1f}) rotate({})" y="4.5" text-anchor="{}">{}</text>)svg",
        x, y, degrees, anchor, escaped(text));
  }

  void line(double x1, double y1, double x2, double y2, std::string_view colour, int width = 1) {
    add(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="{}" stroke-width="{}"/>)", x1, y1, x2, y2,
        colour, width);
  }

  std::string finish() && { return std::move(document_) + "</svg>\n"; }

 private:
  std::string document_;
};

/// Maps values, from a round number to a round number, onto pixels.
struct Axis {
  Axis(double least, double most, double smallest_tick, double first_pixel, double last_pixel)
      : from(first_pixel), to(last_pixel) {
    const double wanted = std::max((most - least) / 7, smallest_tick);
    const double power = std::pow(10, std::floor(std::log10(wanted)));
    tick = power * (wanted <= power ? 1 : wanted <= 2 * power ? 2 : wanted <= 5 * power ? 5 : 10);
    low = std::floor(least / tick) * tick;
    ticks = std::max(1, static_cast<int>(std::ceil((most - low) / tick)));
  }

  double value(int i) const { return low + i * tick; }
  double operator()(double x) const { return std::lerp(from, to, (x - low) / (ticks * tick)); }

  double from, to, low, tick;
  int ticks;
};

using Curve = std::vector<std::pair<double, double>>;

void draw(Svg& svg, const Curve& curve, const Axis& x, const Axis& y, std::string_view colour) {
  constexpr std::size_t most_dots = 40;
  std::string points;
  for (const auto& [step, loss] : curve) {
    points += std::format("{:.1f},{:.1f} ", x(step), y(loss));
    if (curve.size() <= most_dots) {
      svg.add(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>)", x(step), y(loss), colour);
    }
  }
  svg.add(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2"/>)", points, colour);
}

/// A generous guess, since the font is the viewer's.
double widest(const std::vector<std::string>& words) {
  int most = 0;
  for (const std::string& word : words) {
    int columns = 0;
    for (std::string_view rest = word; !rest.empty();) {
      columns += std::max(1, utf8proc_charwidth(code_point(take_character(rest))));
    }
    most = std::max(most, columns);
  }
  return (most + 1) * 0.66 * font_size;
}

}  // namespace

std::string loss_plot(std::span<const Report> reports) {
  Curve training;
  Curve validation;
  double least = INFINITY;
  double most = 0;
  const auto add = [&](Curve& curve, Index step, double loss) {
    if (!std::isfinite(loss)) return;
    curve.emplace_back(step, loss);
    least = std::min(least, loss);
    most = std::max(most, loss);
  };
  for (const Report& report : reports) {
    add(training, report.step, report.loss);
    add(validation, report.step, report.valid_loss.value_or(NAN));
  }

  const Axis x(0, reports.empty() ? 1 : static_cast<double>(reports.back().step), 1, 76, 690);
  const Axis y(std::min(least, most), most, std::max(most, 1e-3) / 100, 384, 44);
  Svg svg(720, 440);
  for (int i = 0; i <= y.ticks; ++i) {
    svg.line(x.from, y(y.value(i)), x.to, y(y.value(i)), i == 0 ? "#888" : "#e4e4e4");
    svg.label(x.from - 8, y(y.value(i)), "end", std::format("{:.4g}", y.value(i)));
  }
  for (int i = 0; i <= x.ticks; ++i) {
    svg.line(x(x.value(i)), y.from, x(x.value(i)), y.from + 5, "#888");
    svg.label(x(x.value(i)), y.from + 16, "middle", std::format("{:.0f}", x.value(i)));
  }
  svg.label((x.from + x.to) / 2, y.from + 40, "middle", "step");
  svg.label(16, (y.from + y.to) / 2, "middle", "loss (nats per token)", -90);

  draw(svg, training, x, y, blue);
  draw(svg, validation, x, y, orange);
  svg.line(x.from, 22, x.from + 22, 22, blue, 2);
  svg.label(x.from + 28, 22, "start", "training");
  if (!validation.empty()) {
    const auto [step, loss] = std::ranges::min(validation, {}, &Curve::value_type::second);
    svg.line(x.from + 110, 22, x.from + 132, 22, orange, 2);
    svg.label(x.from + 138, 22, "start",
              std::format("validation (best {:.4g} at step {:.0f})", loss, step));
  }
  return std::move(svg).finish();
}

std::string attention_plot(const Seq2Seq& model, const Translation& translation) {
  const Hypothesis& best = translation.hypotheses.at(0);
  if (best.attention.empty()) fail("plot: this translation has no attention weights");
  std::vector<std::string> columns = translation.source;
  std::vector<std::string> rows;
  rows.reserve(best.words.size() + 1);
  for (const Id word : best.words) rows.push_back(model.target_vocabulary[word]);
  for (auto* words : {&columns, &rows}) words->push_back(model.target_vocabulary[end_id]);

  constexpr double cell = 24;
  constexpr double margin = 12;
  constexpr double faintest = 0.005;
  const double left = margin + widest(rows);
  const double top = margin + widest(columns);
  const auto x = [&](std::size_t column) { return left + cell * static_cast<double>(column); };
  const auto y = [&](std::size_t row) { return top + cell * static_cast<double>(row); };
  Svg svg(x(columns.size()) + margin, y(rows.size()) + margin);
  for (std::size_t column = 0; column < columns.size(); ++column) {
    svg.label(x(column) + cell / 2, top - 6, "start", columns[column], -90);
  }
  for (std::size_t row = 0; row < rows.size(); ++row) {
    svg.label(left - 6, y(row) + cell / 2, "end", rows[row]);
    for (std::size_t column = 0; column < columns.size(); ++column) {
      if (const float weight = best.attention[row][column]; weight >= faintest) {
        svg.add(
            R"(<rect x="{0:.0f}" y="{1:.0f}" width="{2}" height="{2}" fill="{3}" fill-opacity="{4:.3f}"/>)",
            x(column), y(row), cell, blue, weight);
      }
    }
  }
  svg.add(R"(<rect x="{:.0f}" y="{:.0f}" width="{}" height="{}" fill="none" stroke="#888"/>)", left,
          top, cell * static_cast<double>(columns.size()), cell * static_cast<double>(rows.size()));
  return std::move(svg).finish();
}

}  // namespace ferry::models
