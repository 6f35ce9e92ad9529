#pragma once

#include <string>

#include "barswap/doctor/diagnosis.h"

namespace diemux::barswap {

// The tree of ports, cards and dies, the layouts that fit, and the findings.
std::string text_report(const Evidence& evidence, const Diagnosis& diagnosis);

std::string json_report(const Evidence& evidence, const Diagnosis& diagnosis);

}  // namespace diemux::barswap
