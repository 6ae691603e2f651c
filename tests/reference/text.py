"""TF-IDF from its definition, on dicts of term counts."""

import math


def compute_tf_idf(fitted_bags, bag, norm, sublinear, min_count):
    weights = {}
    for term, count in sorted(bag.items()):
        document_count = sum(term in other for other in fitted_bags)
        if document_count >= min_count:
            idf = math.log((1 + len(fitted_bags)) / (1 + document_count)) + 1
            weights[term] = (1 + math.log(count) if sublinear else count) * idf
    length = {"l1": sum(weights.values()), "l2": math.hypot(*weights.values()), None: 1}[norm]
    return {term: weight / length for term, weight in weights.items()}
