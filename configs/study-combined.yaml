# The empirical study under domain shift and label skew together
extends: study-domain-shift
partition: {alpha: 0.1}
