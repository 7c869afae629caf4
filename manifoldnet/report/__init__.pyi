from .analysis import write_analysis
from .comparison import write_comparison
from .flow import write_flow_analysis
from .page import write_report
from .points import strips

__all__ = [
    "strips",
    "write_analysis",
    "write_comparison",
    "write_flow_analysis",
    "write_report",
]
