<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="hill" name="Hill (sigmoid Emax)"
         timeUnits="hour">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A direct effect that saturates with concentration, as steeply as the Hill coefficient
          says. The effect is in the unit of its measurements. A negative Emax gives inhibition.
        </p>
        <p class="reference">
          Holford NHG, Sheiner LB (1981). Understanding the dose-effect relationship: clinical
          application of pharmacokinetic-pharmacodynamic models. Clin Pharmacokinet 6:429-453.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.effect" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="baseline" name="Effect without drug, E0" value="10" units="dimensionless" constant="true"/>
      <parameter id="maximum_effect" name="Largest change of the effect, Emax" value="100" units="dimensionless" constant="true"/>
      <parameter id="ec50" name="Concentration at half the largest change" value="1" units="mg_per_L" constant="true"/>
      <parameter id="hill_coefficient" name="Hill coefficient" value="2" units="dimensionless" constant="true"/>
      <parameter id="stimulus" name="Relative concentration to the power of the Hill coefficient" units="dimensionless" constant="false"/>
      <parameter id="effect" name="Effect" units="dimensionless" constant="false"/>
    </listOfParameters>
    <listOfRules>
      <!-- Rounding can take a concentration just below 0, where the power has no value. -->
      <assignmentRule variable="stimulus">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <piecewise>
            <piece>
              <apply><power/>
                <apply><divide/><ci>drug_concentration</ci><ci>ec50</ci></apply>
                <ci>hill_coefficient</ci>
              </apply>
              <apply><gt/><ci>drug_concentration</ci><cn sbml:units="mg_per_L">0</cn></apply>
            </piece>
            <otherwise><cn sbml:units="dimensionless">0</cn></otherwise>
          </piecewise>
        </math>
      </assignmentRule>
      <assignmentRule variable="effect">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><plus/>
            <ci>baseline</ci>
            <apply><divide/>
              <apply><times/><ci>maximum_effect</ci><ci>stimulus</ci></apply>
              <apply><plus/><cn sbml:units="dimensionless">1</cn><ci>stimulus</ci></apply>
            </apply>
          </apply>
        </math>
      </assignmentRule>
    </listOfRules>
  </model>
</sbml>
