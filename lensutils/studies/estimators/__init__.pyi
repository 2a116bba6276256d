from .plots import plot_audit as plot_audit
