-- The sum of a track's scores from $before bases before a position to $after bases after it is piecewise linear.
-- A row is a position on one chromosome at which the slope changes, and the size of the change.
-- An interval changes the slope four times: when each of its ends enters the window, and when each leaves it.
SELECT pos::INTEGER AS pos, sum(slope_change) AS slope_change
FROM (
    SELECT
        unnest([first_base - $after - 1, last_base - $after, first_base + $before, last_base + $before + 1]) AS pos,
        unnest([value, -value, -value, value]) AS slope_change
    FROM intervals
)
GROUP BY ALL
ORDER BY pos
